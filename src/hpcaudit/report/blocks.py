"""What a report is made of. Sections yield blocks, and each renderer draws the kinds that its medium can show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from hpcaudit.report.table import Table


@dataclass(frozen=True)
class Properties:
    """Labelled lines of text."""

    items: Mapping[str, str | None]
    """By label. An item without text is left out."""
    title: str = ""
    description: str = ""
    _: KW_ONLY
    is_detail: bool = False


@dataclass(frozen=True)
class Note:
    text: str
    level: Literal["info", "hint", "warning", "error"] = "hint"
    _: KW_ONLY
    title: str = ""
    is_detail: bool = False


@dataclass(frozen=True)
class Plot:
    """Drawn only in HTML, by `templates/plots/<template>.html`."""

    template: str
    build_values: Callable[[], Mapping[str, Any] | None]
    """Returns the template's variables, or None if there is nothing to draw. The other renderers never call it."""


@dataclass(frozen=True)
class JsonValue:
    """A top-level JSON key. It takes precedence over the rows of a `Table` with the same key."""

    key: str
    value: Any
    """Built-in types, paths, Polars frames, msgspec structs and dataclasses, which are written with all fields."""


@dataclass(frozen=True)
class FindingEntry:
    text: str
    gain: str
    gain_fraction: float
    file: str | None
    line: int | None
    location: str
    evidence: Sequence[str]
    assumption: str
    next_step: str


@dataclass(frozen=True)
class FindingList:
    entries: Sequence[FindingEntry]
    summary_count: int | None
    """How many entries the terminal prints without --all, and without their evidence. None prints all in full."""


type Block = Table | Properties | Note | Plot | JsonValue | FindingList


def select_fields(result: Any, *, exclude: Sequence[str] = ()) -> dict[str, Any] | None:
    """The attributes of the dataclass instance `result` for a `JsonValue`, without those that are internal."""
    return result and {name: value for name, value in vars(result).items() if name not in exclude}
