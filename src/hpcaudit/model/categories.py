"""The category table: the groups that code and timed calls are classified into, and how each group is treated.

The group names are CrayPat's, and are stored in the `group` columns of `model.tables`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Category:
    group: str
    description: str
    activity: str | None = None
    """Its name in timelines and per-rank breakdowns. None if it counts as computation there."""
    span_group: str | None = None
    """The `SpanLabel.group` of its timed calls in a trace."""
    is_runtime: bool = False
    """A parallel runtime: time in it is not useful work."""
    is_system: bool = False
    """The user cannot change its code, so findings attribute its time to the caller."""
    is_gpu: bool = False


CATEGORIES = {
    category.group: category
    for category in (
        Category("USER", "the program"),
        Category("PYTHON", "the Python interpreter"),
        Category("PYTHON_LIB", "Python's standard library and installed packages", is_system=True),
        Category("JIT", "compilation by Numba or Julia"),
        Category("MPI", "MPI calls", "MPI", is_runtime=True, is_system=True),
        Category("MPI_SYNC", "waiting at a collective", "MPI", is_runtime=True, is_system=True),
        Category("OMP", "the OpenMP runtime", "OpenMP runtime", "OpenMP runtime", is_runtime=True, is_system=True),
        Category("PTHREAD", "waiting for threads", None, "Waiting", is_runtime=True, is_system=True),
        Category("IO", "file I/O", "I/O", "I/O"),
        Category("BLAS", "BLAS and LAPACK"),
        Category("CUDA", "CUDA API calls", "GPU API", "CUDA", is_runtime=True, is_system=True, is_gpu=True),
        Category("HIP", "HIP API calls", "GPU API", "CUDA", is_runtime=True, is_system=True, is_gpu=True),
        Category("ETC", "system libraries and off-CPU time", None, "Waiting", is_system=True),
    )
}

RUNTIME_GROUPS = tuple(group for group, category in CATEGORIES.items() if category.is_runtime)
SYSTEM_GROUPS = tuple(group for group, category in CATEGORIES.items() if category.is_system)
GPU_GROUPS = tuple(group for group, category in CATEGORIES.items() if category.is_gpu)
SPAN_GROUPS = {group: category.span_group for group, category in CATEGORIES.items() if category.span_group}
GROUP_ACTIVITIES = {group: category.activity for group, category in CATEGORIES.items() if category.activity}
ACTIVITIES = tuple(dict.fromkeys(GROUP_ACTIVITIES.values()))
# The span group of each activity but the first: a trace holds MPI as calls, not as spans.
ACTIVITY_SPAN_GROUPS = tuple(dict.fromkeys(SPAN_GROUPS[group] for group in GROUP_ACTIVITIES if group in SPAN_GROUPS))
