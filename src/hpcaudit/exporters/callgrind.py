"""Callgrind's profile format, for KCachegrind and callgrind_annotate."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from hpcaudit.exporters.text_rows import replace_control_characters
from hpcaudit.model.stacks import Frame, StackTime

_UNKNOWN = "???"


def write_profile(stacks: Sequence[StackTime], title: str, path: Path) -> None:
    # Viewers key a function by name, file and module. Inlining makes the file vary, so the first one seen is used.
    definitions: dict[str, Frame] = {}
    # Per function and line: the exclusive time (callee None), or the inclusive time of a callee.
    costs_ns: dict[str, Counter[tuple[Frame, str | None]]] = defaultdict(Counter)
    for frames, self_s in stacks:
        entered = {frames[0].function}
        for frame, callee in zip(frames, [*(frame.function for frame in frames[1:]), None], strict=True):
            definitions.setdefault(frame.function, frame)
            # In a recursion, only the outermost call carries the time, or totals would exceed the run.
            costs_ns[frame.function][frame, callee] += 0 if callee in entered else round(self_s * 1e9)
            entered.add(callee or frame.function)

    names = _NameCompressor()
    total_ns = sum(cost for costs in costs_ns.values() for (_, callee), cost in costs.items() if callee is None)
    lines = [
        "# callgrind format",
        "version: 1",
        "creator: hpcaudit",
        f"cmd: {replace_control_characters(title)}",
        "positions: line",
    ]
    lines += ["event: ns : Time in nanoseconds", "events: ns", f"summary: {total_ns}"]
    for function, costs in costs_ns.items():
        definition = definitions[function]
        lines += [
            "",
            names.format_line("ob", definition.module),
            names.format_line("fl", definition.file),
            names.format_line("fn", function),
        ]
        for (frame, callee), cost_ns in costs.items():
            if callee:
                lines += [
                    names.format_line("cob", definitions[callee].module),
                    names.format_line("cfl", definitions[callee].file),
                ]
                lines += [names.format_line("cfn", callee), "calls=1 0"]
            # callgrind_annotate would list a line of another file as a function of its own.
            lines.append(f"{frame.line if frame.line and frame.file == definition.file else 0} {cost_ns}")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="backslashreplace")


class _NameCompressor:
    """Callgrind's name compression. The ID also keeps a name such as "(off CPU)" from being parsed as an ID."""

    def __init__(self) -> None:
        self._ids: dict[tuple[str, str], int] = {}

    def format_line(self, key: str, name: str | None) -> str:
        entry = (key.removeprefix("c"), name or _UNKNOWN)
        if entry in self._ids:
            return f"{key}=({self._ids[entry]})"
        self._ids[entry] = len(self._ids) + 1
        return f"{key}=({self._ids[entry]}) {replace_control_characters(entry[1])}"
