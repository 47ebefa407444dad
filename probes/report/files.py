"""Renders figures as SVG, PDF or PNG, with fonts that cover the scripts of the user's words."""

import io
import logging
import re
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from hyperbolic.probes.errors import InputError
from hyperbolic.probes.store.atomic import write_bytes

logger = logging.getLogger(__name__)

FORMATS, DEFAULT_FORMATS = ("svg", "pdf", "png"), ("svg",)
COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
_NOT_IN_XML = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]")
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def check_formats(formats: Sequence[str]) -> None:
    if unknown := set(formats) - set(FORMATS):
        raise InputError(f"a figure's format is one of {', '.join(FORMATS)}, got {min(unknown)!r}")


def format_of(path: Path) -> str:
    """Return the format that a file's suffix names."""
    if (kind := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise InputError(f"{path} must end in .svg, .pdf or .png")
    return kind


def save_figure(figure: Figure, path: Path) -> None:
    write_bytes(path, render(figure, format_of(path)))


def render(figure: Figure, kind: str) -> bytes:
    """Return a figure as the bytes of a file in the format `kind`.

    Text is never parsed as mathematics, and stays text in SVG and PDF. The file has no date, so the
    same figure gives the same bytes.
    """
    for text in figure.findobj(Text):
        text.set_parse_math(False)
        if not (words := text.get_text()).isascii():
            found = [_family_with(character) for character in words if character.isprintable()]
            usual = "monospace" if "monospace" in text.get_fontfamily() else "DejaVu Sans"
            families = dict.fromkeys([usual, *filter(None, found), "sans-serif"])
            text.set_fontfamily(list(families))
            if None in found and kind != "svg":  # An SVG uses its viewer's fonts.
                _say_that_a_font_is_missing()
    settings = {"svg.fonttype": "none", "svg.hashsalt": "hyperbolic", "pdf.fonttype": 42}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.savefig(file := io.BytesIO(), format=kind, dpi=130, metadata=_UNDATED[kind])
    if kind == "svg":
        return _NOT_IN_XML.sub("\ufffd", file.getvalue().decode()).encode()
    return file.getvalue()


@cache
def _say_that_a_font_is_missing() -> None:
    """Warn that a font is missing. The cache makes this happen once in each process."""
    logger.warning(
        "No installed font has some of the words' characters, so PNG and PDF show boxes for them. "
        f"Install one, such as Noto Sans, and delete {matplotlib.get_cachedir()}; or use SVG"
    )


@cache
def _family_with(character: str) -> str | None:
    """Return the name of an installed regular font that has the character, or None."""
    fonts = font_manager.fontManager.ttflist
    for font in sorted(fonts, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        is_plain = font.style == "normal" and font.weight in {400, 500}
        is_plain &= "Last Resort" not in font.name
        if is_plain and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None
