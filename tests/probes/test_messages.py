"""A message names the real cause, in the words of whoever called."""

import json
import logging
import re

import pytest

from hyperbolic import probes
from hyperbolic.__main__ import main
from tests.support import ROOT


def test_only_the_command_line_knows_a_flag():
    sources = (ROOT / "probes").rglob("*.py")
    assert [path for path in sources if re.search(r"--[a-z]{2}", path.read_text())] == []


def test_an_option_is_named_as_the_caller_writes_it(cli, tmp_path):
    (tmp_path / "a").write_text("not a tree")
    assert "(--skip-invalid drops" in cli("inspect", tmp_path / "a", fails=True)
    with pytest.raises(probes.InputError, match=r"\(`skip_invalid=True` drops"):
        probes.inspect([tmp_path / "a"])
    assert "--model or --all" in cli("cache", "clear", fails=True)


def test_a_folder_of_another_kind(cli, sweep, train, splits, tmp_path):
    sweep("--controls", "none", "--layers", 1)
    train()
    out, figure = tmp_path / "out", ("--out", tmp_path / "f.png")
    assert "holds a sweep, not a run: its runs" in cli("evaluate", out, splits["dev"], fails=True)
    assert "holds a sweep, not a tense study" in cli("tense", "figure", out, *figure, fails=True)
    assert "holds a run, not a" in cli("tense", "figure", tmp_path / "run", *figure, fails=True)
    (out / "results.json").unlink()
    assert "an unfinished sweep" in cli("parse", out, "a", fails=True)


def test_results_that_lack_a_key(cli, train, splits, tmp_path):
    results = train()

    def message(changed):
        (tmp_path / "run/results.json").write_text(json.dumps(changed))
        return cli("evaluate", tmp_path / "run", splits["dev"], fails=True)

    for key in "model", "model_revision", "layer", "probe", "task", "rank", "curvature":
        config = {name: value for name, value in results["config"].items() if name != key}
        assert f"config.{key} is missing" in message(results | {"config": config})
    assert "damaged" in message(results | {"config": results["config"] | {"layer": None}})
    assert "damaged" in message([1])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "./nope"], "./nope: no such folder"),
        (["--model", __file__], "give its folder, not a file"),
        (["--epochs", 10**19], "epochs must be at most"),
        (["--batch-size", 10**19], "the batch size must be at most"),
    ],
)
def test_a_mistake_in_train(train, flags, message):
    assert message in train(*flags, fails=True)


def test_a_treebanks_folder_in_place_of_its_files(cli, splits, tmp_path):
    folder = splits["train"].parent
    assert cli("inspect", folder, fails=True).endswith("is a folder: name a file in it")
    with pytest.raises(probes.InputError, match="`find_splits` finds"):
        probes.train(probes.RunSettings(model=None, layer=0), folder, tmp_path / "run")


def test_trees_are_not_written_as_text_into_a_picture(splits, tmp_path):
    with pytest.raises(probes.InputError, match=r"must end in \.svg, \.pdf or \.png"):
        probes.save_trees(probes.read_treebank(splits["dev"]).sentences[:1], tmp_path / "a.JPG")
    assert not (tmp_path / "a.JPG").exists()


def test_memory_that_runs_out(cli, monkeypatch):
    monkeypatch.setattr(probes, "inspect", lambda *_, **__: bytearray(1 << 60))
    assert "out of memory" in cli("inspect", "a", fails=True)


def test_a_warning_is_printed_once_by_the_command_and_by_default_in_a_worker(tmp_path, capfd):
    (tmp_path / "a").write_text("1\t_\t_\tX\t_\t_\t0\troot\t_\t_\n")
    warning = f"{tmp_path / 'a'} has no text: every FORM is an underscore\n"
    assert main(["inspect", str(tmp_path / "a")]) == 0
    assert capfd.readouterr().err == warning
    assert logging.getLogger("hyperbolic").handlers == []
    list(probes.Workers(processes=2).run(lambda f, _: probes.inspect([f]), tmp_path / "a", [0, 1]))
    assert capfd.readouterr().err.count(warning) == 2
