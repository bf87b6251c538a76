"""One launch of a recorded command: an `mpirun`, an `srun` step, a `torchrun`, or the ranks of an MPI_Comm_spawn."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    number: int
    """From 1, in order of start time."""
    command: list[str]
    """The command line of its lowest rank."""
    ranks: int
    launcher: str | None
    spawned: bool
    start_unix_s: float
    elapsed_s: float
    """The maximum over ranks of the process lifetime."""
    complete: bool
