"""The events of a benchmark's or an audit's journal. Tags and field names are part of the stored format."""

from typing import Literal

from msgspec import Struct, field, structs

StopReason = Literal["precision", "budget", "drift", "runs", "failure"]
FailureKind = Literal["failed", "timed_out", "build_failed", "wrong_answer"]


def escape_undecodable(text: str) -> str:
    """Events are stored as UTF-8, which cannot hold the surrogates that represent undecodable bytes in a path."""
    return text.encode(errors="backslashreplace").decode()


class SessionStart(Struct, frozen=True, tag="session"):
    """The time, host and source revision of the events that follow."""

    started: str
    host: str
    cpu: str | None
    cpus: int
    kernel: str
    git_revision: str | None
    git_dirty: bool | None
    job_id: str | None
    hpcaudit: str


class CaseStart(Struct, frozen=True, tag="case"):
    """The events that follow belong to the case at index `case`. Unless it `continues`, earlier runs are discarded."""

    case: int
    continues: bool = False


class PreparedVariant(Struct, frozen=True, tag="prepared"):
    """A variant has been built. `fingerprint` is a hash of the executables on its command line."""

    variant: int
    argv: tuple[str, ...]
    compilers: tuple[str, ...]
    fingerprint: str


class RunTiming(Struct, frozen=True, tag="run", omit_defaults=True, gc=False):
    """One successful run. `figures` holds every match of each figure of merit."""

    variant: int
    wall_s: float
    user_s: float = 0.0
    system_s: float = 0.0
    peak_bytes: int = 0
    left_processes: bool = False
    figures: dict[str, list[float]] = {}
    checked_values: list[str] | None = field(default=None, name="answer")


class RoundEnd(Struct, frozen=True, tag="round", gc=False):
    """Every variant has run. Only complete rounds count, so that an interruption biases no variant."""

    duration_s: float


class RunFailure(Struct, frozen=True, tag="failure"):
    variant: int
    kind: FailureKind
    reason: str
    output: str = ""

    def __post_init__(self) -> None:
        structs.force_setattr(self, "reason", escape_undecodable(self.reason))


class CaseEnd(Struct, frozen=True, tag="end"):
    reason: StopReason


JournalEvent = SessionStart | CaseStart | PreparedVariant | RunTiming | RoundEnd | RunFailure | CaseEnd
