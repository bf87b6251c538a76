"""Compiles the C parts. Usage: build.py OUTPUT_DIRECTORY [COMPILER_FLAG...]

The pinned `zig cc` targets glibc 2.17, so that one wheel loads on any cluster. `CC` chooses another compiler,
and `HPCAUDIT_TARGET_ARCH` another architecture.
"""

import filecmp
import os
import platform
import runpy
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
# A fixed path lets the compiler's cache skip unchanged files.
GENERATED = SOURCES.parents[2] / "build" / "generated"
FLAGS = ["-std=gnu11", "-O2", "-g", "-Wall", "-Wextra", "-Wshadow", "-D_GNU_SOURCE", f"-I{SOURCES}"]
LIBRARY_FLAGS = ["-fPIC", "-fvisibility=hidden", "-fasynchronous-unwind-tables", "-U_FORTIFY_SOURCE"]
LIBRARY_FLAGS += ["-fomit-frame-pointer"]  # zig keeps it by default, which costs getc a fifth of its instructions
# Binding every symbol at load time keeps the loader out of signal handlers.
LINK_FLAGS = ["-shared", "-Wl,-z,now"]

PROBE = "libhpcaudit.so"
# The source directory of each auxiliary library. Every other directory but `programs` belongs to the probe.
AUXILIARY_LIBRARIES = {"libhpcaudit_perfstubs.so": "perfstubs", "libhpcaudit_counting.so": "counting"}
X86_ONLY = {"libhpcaudit_counting.so"}

# LD_PRELOAD names `$PLATFORM/libhpcaudit.so`. These are the values that glibc substitutes in a 64-bit process.
PLATFORMS = {"x86_64": ["x86_64", "haswell", "xeon_phi"], "aarch64": ["aarch64"]}
PLATFORMS_32_BIT = {"x86_64": ["i586", "i686"]}


def _get_architecture() -> str:
    return os.environ.get("HPCAUDIT_TARGET_ARCH") or platform.machine()


def _get_compiler() -> list[str]:
    if os.environ.get("CC"):
        return shlex.split(os.environ["CC"])
    return [sys.executable, "-m", "ziglang", "cc", "-target", f"{_get_architecture()}-linux-gnu.2.17"]


def get_platform_tag() -> str:
    return f"{'linux' if os.environ.get('CC') else 'manylinux_2_17'}_{_get_architecture()}"


def _run_compiler(output: Path, *arguments: str | Path) -> Path:
    subprocess.run([*_get_compiler(), *arguments, "-o", output], check=True)
    return output


def _install_file(source: Path, target: Path) -> None:
    """Unlinks `target` first, since a running program may have it mapped."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(source, target)


def _generate_wrappers(temporary_directory: Path) -> list[Path]:
    """Returns the generated C files. Unchanged files keep their mtime, which the compiler's cache checks."""
    sources = runpy.run_path(str(SOURCES / "mpi" / "generate.py"))["generate"](temporary_directory)
    for path in temporary_directory.glob("*.[ch]"):
        if not (GENERATED / path.name).exists() or not filecmp.cmp(path, GENERATED / path.name):
            _install_file(path, GENERATED / path.name)
    return [GENERATED / path.name for path in sources]


def _build_library(output: Path, sources: Sequence[Path], flags: Sequence[str], link_flags: Sequence[str]) -> Path:
    def compile_source(source: Path) -> Path:
        # The generated wrappers are many and alike; line tables for them would triple the library's size.
        debug = ["-g0"] if source.parent == GENERATED else []
        target = output.with_name(f"{source.parent.name}_{source.stem}.o")
        return _run_compiler(target, *FLAGS, *LIBRARY_FLAGS, f"-I{GENERATED}", *flags, *debug, "-c", source)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_source, sources))
    return _run_compiler(output, "-O2", *flags, *LINK_FLAGS, *objects, *link_flags)


def _build_filter(output: Path) -> Path:
    """An empty library whose DT_FILTER entry makes the loader put the probe in its position.

    A wheel cannot hold symbolic links, and copies would load twice in a process whose GPU driver opens the probe.
    """
    dt_soname, dt_filter = 14, 0x7FFFFFFF
    probe_path = f"$ORIGIN/../{PROBE}"
    _run_compiler(output, "-shared", "-nostdlib", "-s", f"-Wl,-soname,{probe_path}", "-x", "c", os.devnull)
    # zig's linker driver has no --filter, so the soname's entry is retagged. The dynamic section is PT_DYNAMIC (2).
    content = bytearray(output.read_bytes())
    (table_offset,), (segment_count,) = struct.unpack_from("=Q", content, 32), struct.unpack_from("=H", content, 56)
    segments = (struct.unpack_from("=I4xQ", content, table_offset + 56 * index) for index in range(segment_count))
    offset = next(file_offset for kind, file_offset in segments if kind == 2)
    while struct.unpack_from("=q", content, offset)[0] != dt_soname:
        offset += 16
    struct.pack_into("=q", content, offset, dt_filter)
    output.write_bytes(content)
    return output


def _build_stub(output: Path, reason: str, *flags: str) -> Path:
    options = ["-O2", "-s", "-shared", "-nostdlib", "-fPIC", "-fvisibility=hidden", "-fno-stack-protector"]
    source = SOURCES / "foreign" / "unmeasured.c"
    return _run_compiler(output, *options, *flags, f"-I{SOURCES}", f'-DSTUB_REASON="{reason}"', source)


def _build_platform_libraries(output: Path, temporary_directory: Path) -> None:
    """One library for each value of $PLATFORM. musl does not substitute it, and so finds the literal name."""
    architecture = _get_architecture()
    if architecture not in PLATFORMS:
        return
    libraries = dict.fromkeys(PLATFORMS[architecture], _build_filter(temporary_directory / "filter.so"))
    libraries["$PLATFORM"] = _build_stub(temporary_directory / "musl.so", "musl")
    if names := PLATFORMS_32_BIT.get(architecture):
        target = ["-m32"] if os.environ.get("CC") else ["-target", "x86-linux-gnu"]
        libraries |= dict.fromkeys(names, _build_stub(temporary_directory / "32-bit.so", "32-bit", *target))
    for name, library in libraries.items():
        _install_file(library, output / name / PROBE)


def list_probe_sources() -> list[Path]:
    excluded = {"programs", *AUXILIARY_LIBRARIES.values()}
    return [path for path in sorted(SOURCES.rglob("*.c")) if path.parent.name not in excluded]


def build_native(output: Path, flags: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory() as directory:
        temporary_directory = Path(directory)
        wrappers = _generate_wrappers(temporary_directory)
        # No libpthread: before glibc 2.34, loading it makes libstdc++ and libgfortran use locks and atomics.
        link_flags = [f"-Wl,--version-script={SOURCES / 'probe.map'}", "-ldl"]
        products = [_build_library(temporary_directory / PROBE, [*wrappers, *list_probe_sources()], flags, link_flags)]
        for name, source_directory in AUXILIARY_LIBRARIES.items():
            if name not in X86_ONLY or _get_architecture() == "x86_64":
                sources = sorted(SOURCES.glob(f"{source_directory}/*.c"))
                link_flags = ["-Wl,--as-needed", "-ldl", "-lpthread", "-lrt"]
                products.append(_build_library(temporary_directory / name, sources, flags, link_flags))
        for source in sorted(SOURCES.glob("programs/*.c")):
            products.append(_run_compiler(temporary_directory / source.stem, *FLAGS, *flags, source))
        for product in products:
            _install_file(product, output / product.name)
        _build_platform_libraries(output, temporary_directory)


if __name__ == "__main__":
    build_native(Path(sys.argv[1]), sys.argv[2:])
