"""Tests of the manual and the docstrings. docs/writing-docs.md lists the rules that they hold."""

import doctest
import inspect
import pkgutil
import re
import shlex
from importlib import import_module

import pytest

from bench import report
from docs import generate
from hyperbolic.cli.main import parser
from tests.support import ROOT

PAGES = {
    str(page.relative_to(ROOT)): page
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
EXAMPLES = {
    f"{name}-{number}": code
    for name, page in PAGES.items()
    for number, code in enumerate(generate.code_blocks(page, "python"))
    if page.name != "tutorial.md"
}
COMMANDS = [
    line
    for page in PAGES.values()
    for block in generate.code_blocks(page, "sh")
    for line in block.replace("\\\n", " ").splitlines()
    if line.startswith("hyperbolic ")
]
MODULES_WITH_EXAMPLES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for folder in ("hyperbolic", "hyperbolic/kernels", "hyperbolic/probes")  # rglob skips links.
    for file in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in file.read_text("utf-8")
]


def public_names():
    """Yield the path of every public name, except for the names that mirror geoopt's."""
    yield from ("hyperbolic.info.describe", "hyperbolic.geoopt.patch", "hyperbolic.geoopt.unpatch")
    for suffix in "", ".lorentz", ".nn", ".optim", ".probes", ".probes.tense":
        package = import_module(f"hyperbolic{suffix}")
        names = (name for name in package.__all__ if not inspect.ismodule(vars(package).get(name)))
        yield from (f"{package.__name__}.{name}" for name in names)


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_is_understood(line):
    """Running it would take a large model and many minutes."""
    assert callable(
        parser().parse_args(shlex.split(line.partition(" > ")[0], comments=True)[1:]).handler
    )


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name):
    exec(compile(EXAMPLES[name], name, "exec"), {})


def test_the_tutorial_prints_and_draws_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYPERBOLIC_CACHE", str(tmp_path / "cache"))
    generate.run_tutorial()
    shown = generate.code_blocks(PAGES["docs/tutorial.md"], "text")
    assert capsys.readouterr().out == "".join(shown)
    assert all((tmp_path / saved).is_file() for saved in generate.PICTURES.values())


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    """The site's build checks links too, but it sees neither the README nor the changelog."""
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!https?:|#)([^)#]+)#?([^)]*)", page.read_text("utf-8")):
        assert (page.parent / path).exists()
        if anchor and page.parent == ROOT:
            headings = re.findall(r"(?m)^#+ (.*)", (ROOT / path).read_text("utf-8"))
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", PAGES)
def test_prose_is_wrapped(name):
    lines = PAGES[name].read_text("utf-8").splitlines()
    assert [line for line in lines if len(line) > 100 and not line.startswith("|")] == []


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_figures_are_those_of_the_csv_files(page):
    assert page.read_text("utf-8") == report.fill_in(page), "run `python -m bench.report`"


def test_the_flags_are_those_of_the_commands():
    page = generate.COMMAND_LINE_PAGE.read_text("utf-8")
    assert page == generate.command_line_page(), "run `python -m docs.generate`"


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    assert set(public_names()) - set(re.findall(r"(?m)^::: (\S+)", text)) == set()


# A name in capitals is a constant, which has no docstring at run time.
@pytest.mark.parametrize("path", [path for path in public_names() if not path[-2:].isupper()])
def test_a_docstring_describes_the_arguments_and_the_result(path):
    public = pkgutil.resolve_name(path)
    text, sections = inspect.cleandoc(public.__doc__ or ""), "Args"
    assert text
    if inspect.isclass(public):
        ours = [vars(base) for base in public.__mro__ if base.__module__.startswith("hyperbolic")]
        if not any("__init__" in members or "__new__" in members for members in ours):
            return  # None of our classes gives it any arguments.
        # The fields of a dataclass or a named tuple are its arguments.
        text, sections = f"{text}\n{inspect.getdoc(public.__init__)}", "Args|Attributes"
    signature = inspect.signature(public)
    bodies = re.findall(rf"(?m)^(?:{sections}):\n((?:(?: .*)?(?:\n|\Z))+)", text)
    described = re.findall(r"(?m)^    \**(\w+)(?: \(.*\))?:", "".join(bodies))
    assert [name for name in signature.parameters if name not in described] == []
    if not inspect.isclass(public) and signature.return_annotation not in (None, "None"):
        assert re.search(r"(?m)^(Returns|Yields):$", text)


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_the_examples_in_docstrings_give_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYPERBOLIC_CACHE", str(tmp_path / "cache"))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(
        import_module(module), globs={}, optionflags=flags, verbose=False
    )
    assert attempted > 0
    assert failed == 0
