"""Draws blocks as one HTML page. Every value is escaped, and the page's security policy forbids network requests."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
from markupsafe import Markup, escape

from hpcaudit.model.formatting import escape_control_characters, format_count, format_duration
from hpcaudit.model.naming import truncate_middle
from hpcaudit.report.blocks import Block, Plot
from hpcaudit.report.model import Report
from hpcaudit.report.overview import Overview, build_overview, format_command
from hpcaudit.report.renderers.html.source import Sources
from hpcaudit.report.sections import discover_sections

_MAX_TEXT_LENGTH = 1000
_SCRIPTS = ("tables.js", "stacks.js", "timeline.js")
# The end of a part of a name: a namespace, a directory, a word of an identifier, or a template's opening bracket.
_NAME_SEPARATOR = re.compile(r"::|/|(?<=[^\W_])_+|&lt;")


@dataclass(frozen=True)
class PageSection:
    anchor: str
    title: str
    blocks: Iterable[Block]


def _sanitise_text(value: object) -> object:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_control_characters(truncate_middle(str(value), _MAX_TEXT_LENGTH)) if is_plain_text else value


def _insert_break_points(text: str) -> Markup:
    """Lets a long name wrap between its parts instead of inside one."""
    return Markup(_NAME_SEPARATOR.sub(r"\g<0><wbr>", str(escape(_sanitise_text(text)))))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hpcaudit.report.renderers.html"),
    autoescape=True,
    finalize=_sanitise_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "breakable": _insert_break_points,
    "truncate_middle": truncate_middle,
    "duration": format_duration,
    "thousands": format_count,
}


def render_html(report: Report, *, with_source: bool = True, is_embedded: bool = False) -> str:
    sections = [
        PageSection(section.anchor, section.title, section.build_blocks(report)) for section in discover_sections()
    ]
    for number, other in report.other_launches.items():
        values = {"number": number, "page": escape(render_html(other, with_source=with_source, is_embedded=True))}
        sections.append(PageSection(f"launch-{number}", f"Launch {number}", [Plot("launch", values.copy)]))
    sources = Sources(report.start_unix_s if with_source else None)
    return render_html_sections(
        format_command(report), build_overview(report), sections, report.warnings, sources, is_embedded
    )


def render_html_sections(
    command: str,
    overview: Overview,
    sections: Iterable[PageSection],
    warnings: Sequence[str] = (),
    sources: Sources | None = None,
    is_embedded: bool = False,
) -> str:
    """The warnings follow the findings, or else the first section. A section with nothing to draw is left out."""
    script_data: dict[str, Any] = {"stacks": [], "timeline": None}
    macros: Any = _TEMPLATES.get_template("blocks.html").make_module({"sources": sources or Sources(None)})

    def render_block(block: Block, title: str) -> Markup:
        if not isinstance(block, Plot):
            return Markup(macros.draw_block(block, title))
        if (values := block.build_values()) is None:
            return Markup()
        script_data[block.template] = values.get("script_data")
        return Markup(_TEMPLATES.get_template(f"plots/{block.template}.html").render(values))

    bodies = [
        (section, Markup().join(render_block(block, section.title) for block in section.blocks).strip())
        for section in sections
    ]
    script = "".join(map(_read_asset, _SCRIPTS))
    return _TEMPLATES.get_template("page.html").render(
        command=command,
        overview=overview,
        sections=[(section, body) for section, body in bodies if body],
        warnings=warnings,
        is_embedded=is_embedded,
        css=Markup(_read_asset("page.css")),
        script_data=script_data,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_notebook_html(report: Report) -> str:
    """The page in an iframe, which isolates its styles and scripts from the notebook's."""
    style = "width:100%;height:720px;border:0;resize:vertical"
    page = escape(render_html(report, is_embedded=True))
    return f'<iframe title="hpcaudit" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _read_asset(name: str) -> str:
    assert _TEMPLATES.loader
    return _TEMPLATES.loader.get_source(_TEMPLATES, name)[0]
