"""Formats values for findings and reports."""

NOT_MEASURED = "--"
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in [*range(0x20), *range(0x7F, 0xA0)]} | {
    ord("\n"): "\\n",
    ord("\t"): "\\t",
}


def escape_control_characters(text: str) -> str:
    """Replaces control characters, and bytes that are not UTF-8, with backslash escapes."""
    return text.translate(_CONTROL_CHARACTERS).encode(errors="backslashreplace").decode()


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_MEASURED
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)):
        if abs(seconds) >= 0.9995 * scale:
            return f"{_format_three_digits(seconds / scale)} {unit}"
    return "0 s"


def format_bytes(byte_count: float | None) -> str:
    if byte_count is None:
        return NOT_MEASURED
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= 0.9995 * scale:
            return f"{_format_three_digits(byte_count / scale)} {unit}"
    return f"{byte_count:.0f} B"


def format_percent(fraction: float | None) -> str:
    return NOT_MEASURED if fraction is None else f"{fraction:.1%}"


def format_count(number: float | None) -> str:
    return NOT_MEASURED if number is None else f"{number:,.0f}"


def pluralise(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def _format_three_digits(value: float) -> str:
    decimals = 2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0
    return f"{value:,.{decimals}f}"
