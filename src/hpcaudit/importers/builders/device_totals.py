"""The GPU work of a profile, which has totals by name but no single operations."""

import re

from hpcaudit.importers.builders.run_builder import RunBuilder

_DIRECTIONS = {"in": r"H(ost)?.?(to|2).?D", "out": r"D(evice)?.?(to|2).?H", "device": r"D(evice)?.?(to|2).?D"}


def add_device_total(run: RunBuilder, rank: int, name: str, calls: int | None, time_s: float) -> None:
    # Score-P and TAU give a stream's idle and waiting time a timer too.
    if not time_s or re.search(r"^COMPUTE IDLE$|^\.TAU application|Synchronize$|^Stream Wait$", name):
        return
    columns: dict[str, str | None] = {"kind": "kernel", "name": name}
    if re.match(r"mem(ory )?(copy|cpy)\b|copy(host|device)", name, re.IGNORECASE):
        directions = (key for key, pattern in _DIRECTIONS.items() if re.search(pattern, name, re.IGNORECASE))
        columns = {"kind": "copy", "direction": next(directions, None)}
    run.add_row("gpu_work", rank=rank, device=0, calls=calls, time_s=time_s, **columns)
