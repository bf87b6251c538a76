"""The callback through which long tasks report their progress."""

from collections.abc import Callable

# Called with the name of the running task and the fraction of it that is complete.
type ProgressCallback = Callable[[str, float], None]
