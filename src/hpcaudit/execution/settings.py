"""The probe's settings, and the environment variables that pass them to it."""

import contextlib
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hpcaudit.errors import HpcauditError
from hpcaudit.execution.cache_directory import get_cache_directory
from hpcaudit.execution.perf_events import encode_events
from hpcaudit.execution.preload import get_preload_entry
from hpcaudit.native import get_native_path

DEFAULT_SAMPLE_HZ = 149
MAX_SAMPLE_HZ = 10_000
_GPU_HOOKS = ("CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH")


@dataclass(frozen=True)
class ProbeSettings:
    sample_hz: int = DEFAULT_SAMPLE_HZ
    events: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """Additional environment variables for the probe."""
    gpu: bool = True

    def __post_init__(self) -> None:
        if not 0 <= self.sample_hz <= MAX_SAMPLE_HZ:
            raise HpcauditError(f"the sampling rate must be from 0 (off) to {MAX_SAMPLE_HZ:,} Hz.")
        encode_events(self.events)


@dataclass(frozen=True)
class EnvironmentChanges:
    assigned: dict[str, str]
    defaults: dict[str, str]
    """Set only if the user has not set them."""
    prepended: dict[str, str]
    """Prepended to the user's colon-separated list."""

    def apply_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        lists = {name: ":".join(filter(None, [head, environment.get(name)])) for name, head in self.prepended.items()}
        return {**self.defaults, **environment, **lists, **self.assigned}


def build_environment_changes(settings: ProbeSettings) -> EnvironmentChanges:
    """All of the probe's variables except HPCAUDIT_OUTPUT, the output directory."""
    # Any symlink is to the directory, because the probe loads other libraries from it.
    probe = f"{get_preload_path(get_native_path('libhpcaudit.so').parent)}/libhpcaudit.so"
    return EnvironmentChanges(
        assigned={
            "HPCAUDIT_SAMPLE_HZ": str(settings.sample_hz),
            "HPCAUDIT_EVENTS": encode_events(settings.events),
            "HPCAUDIT_GPU": str(int(settings.gpu)),
            **settings.variables,
        },
        defaults=dict.fromkeys(_GPU_HOOKS if settings.gpu else (), probe),
        prepended={
            "LD_PRELOAD": get_preload_entry(probe),
            "ASAN_OPTIONS": "verify_asan_link_order=0",  # AddressSanitizer would refuse to start after the probe
        },
    )


def get_preload_path(path: Path) -> str:
    """`path`, or a symlink to it, without any character at which ld.so or a shell would split it."""
    if is_shell_safe(path):
        return str(path)
    if not is_shell_safe(link := _link_in_cache(path)):
        raise HpcauditError(
            f"{path} and {link} contain spaces or special characters. Set XDG_CACHE_HOME to a simpler path."
        )
    return str(link)


def get_utf8_path(path: Path) -> Path:
    """`path`, or a symlink to it if it has undecodable bytes, which Polars rejects."""
    return _link_in_cache(path.absolute()) if re.search("[\ud800-\udfff]", str(path.absolute())) else path


def _link_in_cache(path: Path) -> Path:
    name = path.name if is_shell_safe(Path(path.name)) else "link"
    link = get_cache_directory() / "links" / hashlib.sha256(bytes(path)).hexdigest()[:16] / name
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(path)
    return link


def is_shell_safe(path: Path) -> bool:
    return re.fullmatch(r"[\w/.@%+-]+", str(path)) is not None
