"""Substitutes parameters into commands. A value is always data: one word, never shell syntax."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches

from hpcaudit.bench.plan import BenchmarkCommand
from hpcaudit.errors import HpcauditError

# ${name} belongs to the shell, and {{name}} is a literal {name}.
_PLACEHOLDER = r"(?<!\$)\{(?P<name>[A-Za-z_]\w*)\}|\{(?P<literal>\{[A-Za-z_]\w*\})\}"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\$`])*"|\\."""
_SHELL_SYNTAX = r"""[|&;<>()$`*?\[~#\n]|^\s*(\w+=|(cd|exit|exec|ulimit|umask|export|source|command|!|\.|:)(\s|$))"""


def find_closest_match(word: str, choices: Sequence[str]) -> str:
    return get_close_matches(word, choices, n=1, cutoff=0)[0]


def make_command(template: str, values: Mapping[str, str] | None, key_path: str) -> BenchmarkCommand:
    """The program runs directly unless the template has shell syntax. With `values=None`, braces are plain text."""
    text = _fill_template(template, values, key_path, lambda _, value: shlex.quote(value))
    if not re.search(_SHELL_SYNTAX, re.sub(_QUOTED, "x", template.strip())):
        return BenchmarkCommand(text, split_words(template, values, key_path))
    env: dict[str, str] = {}

    def pass_through_environment(name: str, value: str) -> str:
        # Through the environment a value stays data even when quotes nest, as in "$(cat {file})".
        env[f"HPCAUDIT_PARAMETER_{name}"] = value.replace("$", "$$")
        return f'"$HPCAUDIT_PARAMETER_{name}"'

    return BenchmarkCommand(
        text, ("/bin/sh", "-c", _fill_template(template, values, key_path, pass_through_environment)), env
    )


def split_words(template: str, values: Mapping[str, str] | None, key_path: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(_fill_template(template, values, key_path, lambda _, value: shlex.quote(value))))
    except ValueError as error:
        raise HpcauditError(f"{key_path} has an unclosed quote or ends in a backslash: {template!r}") from error


def fill_text(template: str, values: Mapping[str, str], key_path: str) -> str:
    """Substitutes without quoting, for text that no shell parses."""
    return re.sub(
        _PLACEHOLDER, lambda match: match["literal"] or _get_parameter_value(match["name"], values, key_path), template
    )


def _fill_template(
    template: str, values: Mapping[str, str] | None, key_path: str, quote_value: Callable[[str, str], str]
) -> str:
    if "\0" in template + "".join((values or {}).values()):
        raise HpcauditError(f"{key_path} contains a NUL character, which no command can take. Remove it.")
    if "\N{NO-BREAK SPACE}" in re.sub(_QUOTED, "", template):
        raise HpcauditError(
            f"{key_path} has a no-break space, as copied from a web page: {template!r}. Use a plain space."
        )
    if values is None:
        return template.strip()
    open_quote = ""

    def replace_token(match: re.Match[str]) -> str:
        nonlocal open_quote
        if name := match["name"]:
            value = _get_parameter_value(name, values, key_path)
            return value if shlex.quote(value) == value else open_quote + quote_value(name, value) + open_quote
        token = match["literal"] or match[0]
        quote = token[-1] if open_quote == "'" else token  # a backslash does not escape inside single quotes
        if quote in ("'", '"') and open_quote in ("", quote):
            open_quote = "" if open_quote else quote
        return token

    return re.sub(rf"""{_PLACEHOLDER}|\\[\\'"]|['"]""", replace_token, template.strip())


def _get_parameter_value(name: str, values: Mapping[str, str], key_path: str) -> str:
    if name not in values:
        raise HpcauditError(
            f"{key_path} uses {{{name}}}, which is not a parameter. "
            f"Did you mean {{{find_closest_match(name, list(values))}}}?\n"
            f"For literal braces, write {{{{{name}}}}}."
        )
    return values[name]
