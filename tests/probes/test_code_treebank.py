"""Tests of `hyperbolic treebank`, which turns source code into CoNLL-U."""

import json
import re
import sys
import tempfile
import unicodedata
from pathlib import Path

import conllu
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hyperbolic import probes
from hyperbolic.probes.code import syntax

SIMPLE = {
    "python": (".py", "def f{0}(x):\n    return 2 * x + {0}\n"),
    "javascript": (".js", "function f{0}(x) {{ return 2 * x + {0}; }}\n"),
    "go": (".go", "package p\nfunc f{0}(x int) int {{ return 2 * x + {0} }}\n"),
}
ESCAPES = {"s": " ", "t": "\t", "r": "\r", "n": "\n", "p": "|", "\\": "\\"}


def write_sources(folder, files=(), lang="python", simple=3):
    """Write these files, and some simple ones so that every split gets a tree."""
    suffix, code = SIMPLE[lang]
    files = {f"simple{n}{suffix}": code.format(n) for n in range(simple)} | dict(files)
    for name, content in files.items():
        (path := folder / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / "src"


def convert(folder, files=(), lang="python", simple=3, **options):
    """Return the counts, and the trees by their ids, after checking that both readers agree."""
    source = write_sources(folder, files, lang, simple)
    counts = probes.write_code_treebank(source, folder / "out", lang=lang, **options)
    trees = {}
    for split, path in probes.find_splits(folder / "out").items():
        text = path.read_bytes().decode()
        assert unicodedata.is_normalized("NFC", text)
        assert text.splitlines() == text.split("\n")[:-1]
        sentences = probes.read_treebank(path).sentences
        for sentence, tree in zip(sentences, conllu.parse(text), strict=True):
            assert sentence.forms == [token["form"] for token in tree]
            assert all((w.relation == "root") == (w.parent == -1) for w in sentence.words)
            assert sentence.id not in trees
            tree.metadata["split"] = split
            trees[sentence.id] = tree
    return counts, trees


def rebuilt(tree):
    def unescaped(value):
        pattern = r"\\(u[0-9A-F]{4}|U[0-9A-F]{8}|.)"
        return re.sub(pattern, lambda m: ESCAPES.get(m[1]) or chr(int(m[1][1:], 16)), value)

    text = ""
    for token in tree:
        misc = {name: unescaped(value) for name, value in (token["misc"] or {}).items()}
        text += misc.get("SpacesBefore", "") + misc.get("SpacesInToken", token["form"])
        text += misc.get("SpacesAfter", "" if misc.get("SpaceAfter") == "No" else " ")
    return text


def test_keywords_and_operators_head_their_nodes(tmp_path):
    code = 'def f(a, b):\n    "Doc."\n    if a not in b:  # why\n        return g(a.x) + 1\n'
    tree = convert(tmp_path, {"a.py": code})[1]["src/a.py:1:1:f"]
    forms = ["", *(token["form"] for token in tree)]
    links = [f"{t['form']} {forms[t['head']]} {t['deprel']}" for t in tree if t["upos"] != "PUNCT"]
    assert ", ".join(links) == (
        "def  root, f def identifier, a def parameters, b a identifier, if def block, "
        "a not identifier, not if comparison_operator, in not not_in, b not identifier, "
        "return if block, g + call, a . identifier, . g argument_list, x . identifier, "
        "+ return binary_operator, 1 + integer"
    )
    assert rebuilt(tree) == code


AWKWARD = st.text(
    ' \t\n\r_#|=\\"sn\x0c\x1c\x85\xa0\u2028\ufeffe\u0303\u0338\U0002f800', max_size=70
)
TEXT = AWKWARD | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=70)


@pytest.mark.parametrize("lang", SIMPLE)
@settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(TEXT, TEXT, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["", "\ufeff"]))
@example("\n\u0303  \t|", "=\u0338", "\r\n", "\ufeff")
def test_the_source_can_be_rebuilt_exactly(lang, string, comment, end, mark):
    string, comment = re.sub(r"['`$\\]", r"\\n", string), re.sub("[\r\n\u2028\u2029]", "", comment)
    name = "x" * 60 + "_"
    head, function = {
        "python": ("class A:", f"\tdef f(_):  # {comment}.{end}\t  return {name}, '''{string}'''"),
        "javascript": ("'a'", f"  function f(_) {{ // {comment}{end}return {name}+`{string}` }}"),
        "go": ("package p", f"func f(_ T) {{ // {comment}{end}\treturn {name}, `{string}` }}"),
    }[lang]
    code, file = f" {end}{head}{end}{function}{end}", f"a{SIMPLE[lang][0]}"
    for unit, expected in ("file", code), ("function", function + end):
        with tempfile.TemporaryDirectory() as folder:
            _, trees = convert(Path(folder), {file: mark + code}, lang, unit=unit, min_tokens=1)
        assert [rebuilt(tree) for id, tree in trees.items() if file in id] == [expected]


def test_a_coding_cookie_is_obeyed_and_a_long_string_is_cut(tmp_path):
    code = f"# coding: latin-1\ndef f(x):\n    return x + '{'é ' * 900}' + x\n"
    tree = convert(tmp_path, {"a b.py": code.encode("latin-1")}, unit="file")[1]["src/a%20b.py"]
    assert rebuilt(tree) == code
    assert max(len(token["form"]) for token in tree) == 60


def test_quoted_words_are_not_taken_for_a_spreadsheet(tmp_path):
    files = {f"{n}.js": f'f("a.{n}", "b c", "")' for n in range(3)}
    _, trees = convert(tmp_path, files, "javascript", 0, unit="file", min_tokens=1)
    assert trees["src/0.js"][2]["form"] == '"a.0"'


def test_a_nested_function_is_a_tree_only_if_the_outer_one_is_too_long(tmp_path):
    files = {"a.js": "(function () { const g = (x) => x + 1 + 2 + 3; h(x => x * 2 * 3 * 4 * 5) })"}
    for most, expected in (99, ["1:2:anonymous"]), (20, ["1:26:g", "1:50:anonymous"]):
        _, trees = convert(tmp_path / str(most), files, "javascript", max_tokens=most)
        assert [id.removeprefix("src/a.js:") for id in trees if "a.js" in id] == expected


@pytest.mark.parametrize("unit", ["function", "file"])
@pytest.mark.parametrize("seed", range(4))
def test_no_file_and_no_function_lies_in_two_splits(tmp_path, unit, seed):
    files = {}
    for n in range(9):
        shared = f"def shared(x):\n  'Doc {n}.'\n  return x +{' ' * n}1 + 2  # {n}\n"
        nested = f"def outer{n}():\n" + re.sub("(?m)^(?=.)", " ", shared)
        files[f"{n}.py"] = (nested if n % 2 else shared) + SIMPLE["python"][1].format(n + 10)
    files["copy.py"] = "# A copy.\n" + files["0.py"]
    counts, trees = convert(tmp_path, files, unit=unit, seed=seed, held_out=0.3)
    places = {(id.split(":")[0], tree.metadata["split"]) for id, tree in trees.items()}
    assert len(places) == len(dict(places))
    assert len({t.metadata["split"] for t in trees.values() if "shared" in rebuilt(t)}) == 1
    assert len({tree.metadata["text"].replace(" ", "") for tree in trees.values()}) == len(trees)
    assert counts["trees_left_out"]["duplicate"] >= 1


def test_unusable_files_are_counted_by_cause(tmp_path):
    files = {
        "syntax.py": "def f(:\n",
        "binary.py": b"\0\1",
        "latin.py": b"x = 1\ny = 2\nz = '\xe9'\n",
        "cookie.py": "# coding: hex\n",
        "large.py": "x = 1\n" * 200_000,
        "brackets.py": "(" * 5000 + "1" + ")" * 5000,
        "indented.py": "".join(" " * n + "if x:\n" for n in range(999)) + " " * 999 + "y = 'a'\n",
        "comment.py": f"def f(x):\n  # {' ' * 600_000}.\n  return x + 1 + 2\n",
        "empty.py": "",
    }
    (write_sources(tmp_path) / "link.py").symlink_to("nowhere")
    counts, trees = convert(tmp_path, files)
    assert counts["files_left_out"] == {
        "syntax error": 1,
        "binary or UTF-16": 1,
        "undecodable": 2,
        "larger than 1 MB": 1,
        "nested deeper than 250 levels": 2,
        "unreadable": 1,
    }
    assert counts["trees_left_out"] == {"too much text for a line of CoNLL-U": 1}
    assert len(trees) == 3


def test_a_slow_parse_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(syntax, "MAX_SECONDS", 0.2)
    code = "def f():\n  x = 1\n" + "  # Each comment rescans the rest.\n" * 20_000 + "  y = 1\n"
    counts, _ = convert(tmp_path, {"slow.py": code})
    assert counts["files_left_out"] == {"not parsed within 0.2 seconds": 1}


def test_the_search_skips_what_is_not_the_users_code(tmp_path):
    folders = ".git", "node_modules", "env/lib", "a/tests", "a/b", "b"
    files = {f"{f}/x.py": SIMPLE["python"][1].format(n) for n, f in enumerate(folders, 10)}
    (write_sources(tmp_path) / "loop").symlink_to(tmp_path)
    _, trees = convert(tmp_path, files | {"env/pyvenv.cfg": ""}, exclude=["test*", "a/b/"])
    assert [id for id in trees if "simple" not in id] == ["src/b/x.py:1:1:f15"]


def test_sources_of_one_name_are_told_apart_and_a_file_is_read_once(tmp_path):
    first = write_sources(tmp_path / "a")
    second = write_sources(tmp_path / "b", {"simple0.py": SIMPLE["python"][1].format(7)}, simple=0)
    sources = [first, second, first / "simple1.py"]
    assert probes.write_code_treebank(sources, tmp_path / "out", lang="python")["source_files"] == 4
    text = "".join(path.read_text() for path in probes.find_splits(tmp_path / "out").values())
    assert "# newdoc id = src/simple0.py~2\n" in text
    assert str(tmp_path) not in text


def test_the_command_is_repeatable_and_loses_no_file(cli, tmp_path):
    def run(folder, *flags, **options):
        source = write_sources(folder, simple=40)
        flags = "--lang", "python", "--out", folder / "out", "--max-trees", 20, *flags
        return cli("treebank", source, *flags, **options)

    counts = run(tmp_path / "a", "--json")
    assert [split["trees"] for split in counts["splits"].values()] == [16, 2, 2]
    assert "trees left out: not sampled (20)" in run(tmp_path / "b")
    first, second = (probes.find_splits(tmp_path / name / "out")["train"] for name in "ab")
    assert first.read_bytes() == second.read_bytes()
    assert cli("inspect", first, "--json")["words"] == counts["splits"]["train"]["words"]
    assert sum(bool(s.new_document) for s in probes.read_treebank(first).sentences) == 16
    first.write_text("mine")
    assert "--overwrite" in run(tmp_path / "a", fails=True)
    run(tmp_path / "a", "--overwrite", "--seed", 1)
    assert first.with_name(f"{first.name}.kept-1").read_text() == "mine"
    assert first.read_bytes() != second.read_bytes()


def test_a_probe_trains_on_the_treebank(cli, tiny_model, tmp_path):
    convert(tmp_path, simple=10)
    flags = "--model", tiny_model("roberta"), "--layer", 1, "--epochs", 1, "--out", tmp_path / "run"
    cli("train", "--treebank", tmp_path / "out", *flags)
    assert 0 <= json.loads((tmp_path / "run/results.json").read_text())["dev"]["uuas"] <= 1


@pytest.mark.parametrize(
    ("simple", "options", "message"),
    [
        (0, {}, r"0 of the 1 found .* files left out: syntax error \(1\)"),
        (2, {}, "each need a source file, but 2 of the 3"),
        (3, {"min_tokens": 50}, r"trees left out: too short \(3\)"),
        (3, {"exclude": "*.py"}, "hold no python file"),
        (3, {"max_tokens": 5}, "`max_tokens=5` is less than `min_tokens=10`"),
        (3, {"max_trees": 2}, "at least 3"),
        (3, {"held_out": float("nan")}, "above 0"),
        (3, {"unit": "class"}, "one of function, file"),
    ],
)
def test_an_error_names_its_cause_and_nothing_is_written(tmp_path, simple, options, message):
    with pytest.raises(probes.InputError, match=message):
        convert(tmp_path, {"bad.py": "def ("}, simple=simple, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("package", ["tree_sitter", "tree_sitter_go"])
def test_a_missing_package_names_the_extra(cli, tmp_path, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    flags = "--lang", "go", "--out", tmp_path / "out"
    assert "'.[code]'" in cli("treebank", tmp_path, *flags, fails=True)
