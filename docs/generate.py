"""Regenerates the parts of the manual that come from code: `python -m docs.generate`.

These are the tutorial's pictures and the tables of flags. `bench/report.py` writes the tables of
measured figures.
"""

import io
import os
import re
import shutil
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path

from bench.report import fill_in, table
from hyperbolic.cli.main import parser

DOCS = Path(__file__).parent
COMMAND_LINE_PAGE = DOCS / "reference/cli.md"
# Each key names a picture in docs/images, and its value is where the tutorial's code saves it.
PICTURES = {
    "tutorial-disc.png": "disc.png",
    "tutorial-embedding.png": "embedding.png",
    "tutorial-parse.png": "runs/tutorial/tree.png",
}


def code_blocks(page: Path, language: str) -> list[str]:
    """Return the text of each of the page's fenced blocks in that language."""
    return re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))


def run_tutorial() -> None:
    """Run the tutorial's Python blocks as one script, which writes into the working folder."""
    exec(compile("\n".join(code_blocks(DOCS / "tutorial.md", "python")), "tutorial.md", "exec"), {})


def _command_sections(command: ArgumentParser) -> Iterator[str]:
    """Yield a section with a table of flags for this command, or for each of its subcommands."""
    with redirect_stdout(io.StringIO()), suppress(SystemExit):
        command.parse_known_args(["--help"])  # A command declares its flags when it first parses.
    formatter, rows = command._get_formatter(), []
    for action in command._actions[1:]:  # The first is --help.
        if isinstance(action.choices, dict) and not action.option_strings:
            for subcommand in action.choices.values():
                yield from _command_sections(subcommand)
            return
        value = formatter._format_args(action, action.dest.upper())
        if "|" in value:  # A bar would end the table's cell.
            value = "{" + value.replace("|", ",") + "}"
        usage = f"{', '.join(action.option_strings)} {value}".strip()
        meaning = action.help and formatter._expand_help(action)
        rows.append(
            [
                f"`{usage}`",
                "yes" if action.required and action.option_strings else "",
                meaning or "",
            ]
        )
    summary = f"{command.description[0].upper()}{command.description[1:]}."
    yield f"### {command.prog}\n\n{summary}\n\n{table(['argument', 'required', 'meaning'], rows)}"


def command_line_page() -> str:
    """Return the text that the command line's reference page should have."""
    return fill_in(COMMAND_LINE_PAGE, lambda _: "\n\n".join(_command_sections(parser())))


if __name__ == "__main__":
    COMMAND_LINE_PAGE.write_text(command_line_page(), "utf-8")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        run_tutorial()
        for name, saved in PICTURES.items():
            shutil.copyfile(saved, DOCS / "images" / name)
