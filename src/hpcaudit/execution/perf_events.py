"""Encodes the event names of `perf list` as the type and config values of perf_event_open."""

import difflib
import re
from collections.abc import Sequence

from hpcaudit.errors import HpcauditError

DEFAULT_EVENTS = ("cycles", "instructions", "cache-misses")
MAX_EVENTS = 12

_HARDWARE, _SOFTWARE, _CACHE, _RAW = 0, 1, 3, 4

# In the order of their config values in linux/perf_event.h.
_HARDWARE_NAMES = (
    "cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
    "stalled-cycles-frontend stalled-cycles-backend ref-cycles"
)
_SOFTWARE_CONFIGS = {"cpu-clock": 0, "task-clock": 1, "page-faults": 2, "minor-faults": 5, "major-faults": 6}
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_ACCESSES = (("loads", "load-misses"), ("stores", "store-misses"), ("prefetches", "prefetch-misses"))

_GENERIC_EVENTS = {
    **{name: (_HARDWARE, config) for config, name in enumerate(_HARDWARE_NAMES.split())},
    **{name: (_SOFTWARE, config) for name, config in _SOFTWARE_CONFIGS.items()},
    **{
        f"{cache}-{name}": (_CACHE, cache_id | operation << 8 | result << 16)
        for cache_id, cache in enumerate(_CACHES)
        for operation, names in enumerate(_ACCESSES)
        for result, name in enumerate(names)
    },
}


def encode_events(requested: Sequence[str]) -> str:
    """The value of HPCAUDIT_EVENTS: NAME=TYPE:CONFIG for the default and the `requested` events."""
    names = list(dict.fromkeys([*DEFAULT_EVENTS, *requested]))
    if len(names) > MAX_EVENTS:
        raise HpcauditError(
            f"at most {MAX_EVENTS - len(DEFAULT_EVENTS)} events can be added. Count the rest in another run."
        )
    return " ".join(_encode_event(name) for name in names)


def _encode_event(name: str) -> str:
    if raw := re.fullmatch(r"(?:([\w.-]{1,40})=)?(r([0-9a-fA-F]{1,16}))", name):
        return f"{raw[1] or raw[2]}={_RAW}:{raw[3]}"
    if name not in _GENERIC_EVENTS:
        suggestions = difflib.get_close_matches(name, _GENERIC_EVENTS, n=1)
        advice = f"Did you mean {suggestions[0]}?" if suggestions else "Use a name from `perf list`, or LABEL=rCODE."
        raise HpcauditError(f"there is no event {name!r}. {advice}")
    event_type, config = _GENERIC_EVENTS[name]
    return f"{name}={event_type}:{config:x}"
