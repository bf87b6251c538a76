"""Sums the cost lines of a callgrind profile by function, vectorised over blocks of lines."""

import re
from collections.abc import Iterator

import polars as pl

from hpcaudit.importers.parsing.input_file import InputFile, decode_text, remove_digit_grouping

UNKNOWN = "???"
MAX_EVENTS = 200
_BLOCK_BYTES = 2**24
# Each key takes its compressed name IDs from one of three tables.
_NAME_TABLES = {"ob": "ob", "cob": "ob"} | dict.fromkeys(("fl", "fi", "fe", "cfi", "cfl", "jfi"), "fl")
_NAME_TABLES |= dict.fromkeys(("fn", "cfn", "jfn"), "fn")
_LOCATION_KEYS = ("ob", "fl", "fn")
_COST_LINE = re.compile(r"^[-+*\d].*\n", re.MULTILINE)
_INVALID_COUNT = 2**64
_KEY, _VALUE, _LINE = pl.col("key"), pl.col("value"), pl.col("line")


class CostSums:
    """Until `build_function_table`, a name stays as the file has it: spelled out, or a compressed "(ID)"."""

    def __init__(self, source: InputFile) -> None:
        self._source = source
        self.header: dict[str, str] = {}
        self.events: list[str] = []
        self.reported_total: int | None = None
        self._position_count = 1
        self._location = dict.fromkeys(_LOCATION_KEYS, UNKNOWN)
        self._names: list[pl.DataFrame] = []
        self._sums: list[pl.DataFrame] = []
        for text in _iter_text_blocks(source):
            self._add_block(text)

    def _add_block(self, text: str) -> None:
        # Row 0 stands for the function that the previous block ended in.
        lines = pl.Series("line", [text]).str.split("\n").explode().to_frame().with_row_index("row", 1)
        # Digits, signs and the star sort after "#" and before the letters.
        is_cost = (_LINE >= "*") & (_LINE < ":")
        text_lines = lines.filter(_LINE >= ":").with_columns(
            _LINE.str.splitn("=", 2).struct.rename_fields(["key", "value"])
        )
        settings = text_lines.unnest("line").filter(_KEY.is_in([*_NAME_TABLES, "calls"]), _VALUE.is_not_null())
        headers = text_lines.unnest("line").filter(_KEY.str.contains(":", literal=True))
        for line in headers.select(pl.concat_str("key", "value", separator="=", ignore_nulls=True)).to_series():
            self._set_header(line)
        settings = self._resolve_settings(settings)
        costs = self._parse_costs(lines.filter(is_cost))
        # The cost line after `calls=` is that of the callee.
        owners = settings.filter(_KEY.is_in(["fn", "calls"])).select("row", *_LOCATION_KEYS, is_call=_KEY == "calls")
        owner = pl.lit(owners["row"].search_sorted(costs["row"]).cast(pl.Int64) - 1)
        is_first = (pl.col("owner") != pl.col("owner").shift()).fill_null(True)
        counts = [name for name in costs.columns if name != "row"]
        by_owner = (
            costs.with_columns(owner=owner)
            .filter(pl.col("owner") >= 0)
            .with_columns(is_called=is_first & pl.lit(owners["is_call"]).gather(pl.col("owner")))
            .group_by("owner", "is_called")
            .agg(pl.sum(*counts))
        )
        is_called = pl.col("is_called")
        self._sums.append(
            by_owner.hstack(owners.select(_LOCATION_KEYS)[by_owner["owner"]])
            .group_by(_LOCATION_KEYS)
            .agg(pl.col(counts).filter(~is_called).sum(), called=pl.col(counts[0]).filter(is_called).sum())
        )
        calls = settings.filter(_KEY == "calls")
        self._sums.append(
            calls.select(
                ob="cob",
                fn="cfn",
                calls=pl.lit(self._parse_numbers(calls["value"].str.splitn(" ", 2).struct.field("field_0"))),
                caller=pl.col("fn"),
            )
            .group_by("ob", "fn")
            .agg(pl.sum("calls"), is_recursive=(pl.col("caller") == pl.col("fn")).any())
        )

    def _resolve_settings(self, settings: pl.DataFrame) -> pl.DataFrame:
        """Adds the enclosing function and the callee of each setting. Inlined code stays with its function."""
        parts = _VALUE.str.strip_chars().str.splitn(" ", 2).struct.rename_fields(["token", "name"])
        is_numbered = pl.col("token").str.contains(r"^\([0-9]+\)$")
        named = settings.with_columns(parts=parts).unnest("parts").with_columns(is_numbered=is_numbered)
        self._names.append(
            named.filter("is_numbered", pl.col("name").is_not_null(), _KEY != "calls").select(
                "token", "name", list=_KEY.replace_strict(_NAME_TABLES)
            )
        )
        carried_over = pl.DataFrame({"row": 0, "key": list(self._location), "value": list(self._location.values())})
        tokens = named.select(
            "row", "key", value=pl.when("is_numbered").then("token").otherwise(_VALUE.str.strip_chars())
        )

        def get_latest(*keys: str, value: pl.Expr = _VALUE) -> pl.Expr:
            return pl.when(_KEY.is_in(keys)).then(value).forward_fill()

        # `cob=` holds for one call.
        callee_module = get_latest(
            "cob", "calls", value=pl.when(_KEY == "cob").then(_VALUE).otherwise(pl.lit(""))
        ).shift()
        resolved = pl.concat([carried_over.cast(tokens.schema), tokens]).with_columns(
            ob=get_latest("fn", value=get_latest("ob")),
            fl=get_latest("fn", value=get_latest("fl")),
            fn=get_latest("fn"),
            cfn=get_latest("cfn").fill_null(UNKNOWN),
            cob=pl.when(callee_module != "").then(callee_module).otherwise(get_latest("ob")),
        )
        self._location = resolved.select(get_latest(key).last().alias(key) for key in _LOCATION_KEYS).row(0, named=True)
        return resolved

    def _parse_costs(self, lines: pl.DataFrame) -> pl.DataFrame:
        if lines["line"].str.contains_any(["  ", "\t"]).any():
            lines = lines.with_columns(_LINE.str.replace_all(r"\s+", " "))
        words = lines["line"].str.split_exact(" ", self._position_count + max(1, len(self.events)) - 1).struct.unnest()
        counts = {
            f"count {index}": self._parse_numbers(column)
            for index, column in enumerate(words.get_columns()[self._position_count :])
        }
        return lines.select("row").with_columns(**counts)

    def _parse_numbers(self, words: pl.Series) -> pl.Series:
        """Returns 128-bit integers, so that no sum overflows."""
        numbers = words.cast(pl.Int64, strict=False).cast(pl.Int128)
        unparsed = words.filter(numbers.is_null()).drop_nulls().unique()
        if len(unparsed):
            values = pl.Series(list(map(self._parse_number, unparsed)), dtype=pl.Int128)
            numbers = numbers.fill_null(words.replace_strict(unparsed, values, default=None))
        return numbers.fill_null(0)

    def _parse_number(self, word: str) -> int:
        try:
            number = (
                int(word, 16) if word.startswith("0x") else 0 if word in ("", ".") else int(remove_digit_grouping(word))
            )
        except ValueError:
            self._source.mark_incomplete("has corrupt lines")
            return 0
        return number if abs(number) < _INVALID_COUNT else _INVALID_COUNT

    def _set_header(self, line: str) -> None:
        key, _, value = line.partition(":")
        self.header.setdefault(key, value.strip())
        if key == "positions":
            self._position_count = min(len(value.split()), 3)
        elif key == "totals":
            self.reported_total = (self.reported_total or 0) + sum(map(self._parse_number, value.split()[:1]))
        elif key == "events":
            events = list(dict.fromkeys(value.split()))
            if len(events) > MAX_EVENTS or self.events not in ([], events):
                raise self._source.build_error(f"has parts that count different events, or over {MAX_EVENTS:,} events.")
            self.events = events

    def build_function_table(self) -> pl.DataFrame:
        """Columns: name, module, file, calls, called (the first event in all callees), is_recursive, "count N"."""
        names = pl.concat(self._names).unique(["list", "token"], keep="last")

        def expand_name(key: str) -> pl.Expr:
            list_names = names.filter(list=key)
            return pl.col(key).replace(list_names["token"], list_names["name"])

        rows = pl.concat(self._sums, how="diagonal").with_columns(map(expand_name, _LOCATION_KEYS))
        return rows.group_by(name="fn", module="ob").agg(
            pl.sum("calls", "called", "^count .*$"), pl.any("is_recursive"), file=pl.col("fl").drop_nulls().min()
        )


def _find_safe_split(text: str) -> int:
    """Returns the start of the last line that follows a cost line, or else the end of `text`."""
    matches = list(_COST_LINE.finditer(text, max(0, len(text) - 2**16)))
    return matches[-1].end() if matches else len(text)


def _iter_text_blocks(source: InputFile) -> Iterator[str]:
    """Yields blocks that end before an `fn=` line, so that a call's names and cost stay in one block."""
    rest = ""
    for block in source.iter_line_blocks(_BLOCK_BYTES):
        text = rest + re.sub(r"\n\n++", "\n", decode_text(block))
        # Without an `fn=` line, the text is split after the last call's cost, so that it does not accumulate.
        split_offset = text.rfind("\nfn=") + 1 or (_find_safe_split(text) if len(text) > _BLOCK_BYTES else 0)
        text, rest = text[:split_offset], text[split_offset:]
        if text:
            yield text
    if rest:
        yield rest
