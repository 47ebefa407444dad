"""Builds a report from sections of text, tables and figures, as one self-contained HTML file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from hyperbolic.probes.report.files import render
from hyperbolic.probes.store.atomic import text_bytes

REPORT = "report.html"


@dataclass(frozen=True)
class Table:
    """A table whose headings are the first row's keys. A folded table opens on a click."""

    caption: str
    rows: Sequence[Mapping[str, object]]
    is_folded: bool = False


@dataclass(frozen=True)
class Picture:
    """A figure in the report. It is also saved under `name` in the folder `figures`."""

    name: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Bullets:
    """A bulleted list."""

    sentences: Sequence[str]


Part = str | Table | Picture | Bullets


@dataclass(frozen=True)
class Section:
    """A titled part of the report. A section that has no parts is left out."""

    title: str
    parts: Sequence[Part] = field(default_factory=list)


def report_files(
    title: str, sections: Iterable[Section], formats: Sequence[str]
) -> dict[str, bytes]:
    """Return the page, and each figure in each of `formats`, by path within the results' folder."""
    figures: dict[str, bytes] = {}

    def inline(picture: Picture) -> str:
        files = {kind: render(picture.figure, kind) for kind in dict.fromkeys(["svg", *formats])}
        figures.update({f"figures/{picture.name}.{kind}": files[kind] for kind in formats})
        svg = files["svg"].decode()
        return re.sub(r"<metadata>.*?</metadata>", "", svg[svg.index("<svg") :], flags=re.DOTALL)

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    filled = [section for section in sections if section.parts]
    page = template.render(title=title, sections=filled, inline=inline)
    return figures | {REPORT: text_bytes(page)}
