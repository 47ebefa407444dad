import shutil

import pytest
import torch

import hyperbolic
from hyperbolic import probes
from hyperbolic.probes.data import synthetic
from hyperbolic.probes.structural.probes.classic import CLASSIC_PROBES, CLIP_RADIUS
from hyperbolic.probes.structural.tasks import BUILTIN_TASKS, SINGLE_MAP_TASKS
from tests.ops.samples import random_parents
from tests.probes.support import edit_json, row


@pytest.mark.parametrize("kind", CLASSIC_PROBES)
@pytest.mark.parametrize("task", SINGLE_MAP_TASKS)
def test_predictions_and_loss_are_the_published_formulas(kind, task):
    probe = probes.StructuralProbe(10, 4, kind, task, loss="l1").double()
    h = torch.randn(7, 10, dtype=torch.float64) * torch.logspace(0, 3, 7)[:, None]

    def clip(v):
        return v * (CLIP_RADIUS / v.norm(dim=-1, keepdim=True)).clamp(max=1)

    v = h @ probe.projection
    v = v if kind == "euclidean" else clip(v) @ probe.transform.T
    if kind == "poincare":
        q = hyperbolic.expmap0(clip(v), eps=0)
        expected = (hyperbolic.cdist(q) if task == "distance" else hyperbolic.dist0(q)) ** 2
    else:
        expected = (v[:, None] - v if task == "distance" else v).square().sum(-1)
    torch.testing.assert_close(probe.predict(probe(h)), expected)

    trees = hyperbolic.Trees(random_parents(5) + random_parents(2), [5, 2])
    errors = [
        expected[part, part] - trees.path_lengths(i)
        if task == "distance"
        else (expected - trees.depths)[part]
        for i, part in enumerate([slice(5), slice(5, 7)])
    ]
    torch.testing.assert_close(probe.loss(h, trees), sum(e.abs().mean() for e in errors) / 2)


@pytest.mark.parametrize("kind", CLASSIC_PROBES)
@pytest.mark.parametrize("task", SINGLE_MAP_TASKS)
def test_a_run_folder_evaluates_to_its_own_results(train, evaluate, splits, tmp_path, kind, task):
    results = train("--probe", kind, "--task", task)
    assert results["format"] == 1
    assert list(results["epochs"][0]) == ["train_seconds", "train_loss", "dev_loss", "lr"]
    assert results["epochs"][1]["dev_loss"] < results["epochs"][0]["dev_loss"]
    assert len(results["config"]["inputs"]["train"]["sha256"]) == 64
    assert evaluate(tmp_path / "run", splits["test"]) == results["test"]
    files = {path.name for path in (tmp_path / "run").iterdir()}
    assert files == {"results.json", "probe.safetensors", "loss.png", "tree.png", ".written.json"}


def test_a_seed_repeats_exactly(train, tmp_path):
    for out, seed in ("a", 1), ("b", 1), ("c", 2):
        train("--seed", seed, out=out)
    a, b, c = ((tmp_path / out / "probe.safetensors").read_bytes() for out in "abc")
    assert a == b != c


@pytest.mark.parametrize("task", BUILTIN_TASKS)
def test_one_word_and_all_punctuation(train, tmp_path, task):
    path = tmp_path / "odd.conllu"
    marks = row(1, "$", upos="PUNCT") + "".join(row(i, r"$\x$", 1, "PUNCT") for i in range(2, 7))
    path.write_text("\n".join([row(1), marks, row(1) + row(2, head=1)]))
    results = train("--train", path, "--dev", path, "--task", task)
    assert all(-1 <= value <= 1 for value in results["dev"].values())
    assert results["test"] is None


def test_a_run_is_never_overwritten_silently(train, tmp_path):
    train()
    (tmp_path / "run/notes.txt").write_text("mine")
    assert "--overwrite" in train("--seed", 5, fails=True)
    assert train("--seed", 5, "--overwrite")["config"]["seed"] == 5
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--layer", 13], "valid layers are 0 to 3"),
        (["--rank", 0], "rank must be at least 1"),
        (["--epochs", 0], "epochs must be at least 1"),
        (["--curvature", -1], "must be above 0"),
        (["--device", "tpu"], "device must be"),
        (["--device", "cuda:99"], "no device cuda:99"),
        (["--model", "/no/such/folder"], "cannot load the model"),
        (["--train", "x.conllu"], "both --train and --dev"),
        (["--treebank", "nowhere"], "no such folder"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_no_folder(train, tmp_path, flags, message):
    assert message in train(*flags, fails=True)
    assert not (tmp_path / "run").exists()


def test_evaluate_refuses_what_it_cannot_trust(train, cli, splits, tiny_model, tmp_path):
    model, run = shutil.copytree(tiny_model(), tmp_path / "model"), tmp_path / "run"

    def message():
        return cli("evaluate", run, splits["dev"], fails=True)

    assert "not a run folder" in message()
    train("--model", model)
    (model / "config.json").write_text((model / "config.json").read_text() + " ")
    assert "have changed" in message()
    (run / "probe.safetensors").write_bytes(b"half")
    assert "damaged" in message()
    edit_json(run / "results.json", format=2)
    assert "format 2" in message()


def test_the_demo_runs_from_any_folder(cli, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("hyperbolic.probes.structural.runs.demonstration.MODEL", str(tiny_model()))
    monkeypatch.setattr(synthetic, "SIZES", {"train": 64, "dev": 20, "test": 20})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    printed = cli("demo")
    assert all(text in printed for text in ("synthetic", "left-to-right chain", "plain PyTorch"))
    found = cli("evaluate", "runs/demo-2", "runs/demo-2/en_synthetic-test.conllu", "--json")
    assert found["uuas"] > 0


def test_info_checks_each_back_end(cli):
    report = cli("info", "--check", "--json")
    assert list(report["backends"])[:4] == ["reference", "cpu", "triton", "cuda"]
    assert report["backends"]["cpu"]["passed"]
    assert all(b["available"] or b["reason"] for b in report["backends"].values())
    assert report["instruction_set"] in cli("info")


def test_a_probe_trains_and_is_scored_on_a_tree_of_2500_words(tmp_path):
    parents = random_parents(2500)
    rows = (row(number, "w", parent + 1) for number, parent in enumerate(parents, 1))
    (tmp_path / "t.conllu").write_text("".join(rows))
    # A coordinate per edge, which is 1 below that edge: squared distances are path lengths.
    vectors = torch.eye(len(parents))
    for word in hyperbolic.Trees(parents).order[1:].tolist():
        vectors[word] += vectors[parents[word]]
    splits = dict.fromkeys(("train", "dev"), tmp_path / "t.conllu")
    settings = probes.RunSettings(None, 0, epochs=3)
    run = probes.train(settings, splits, tmp_path / "run", features=dict.fromkeys(splits, vectors))
    assert run.results["epochs"][-1]["dev_loss"] < run.results["epochs"][0]["dev_loss"]
    assert run.results["dev"]["uuas"] > 0.9


def test_evaluate_gives_intervals_and_the_baseline(train, cli, splits, tmp_path):
    results = train()
    found = cli("evaluate", tmp_path / "run", splits["test"], "--json")
    for prefix, metrics in ("", results["test"]), ("chain_", results["chain"]["test"]):
        for name, value in metrics.items():
            key = prefix + name
            assert found[f"{key}_low"] < found[key] == value < found[f"{key}_high"]
    title, header, uuas, *_ = cli("evaluate", tmp_path / "run", splits["test"]).splitlines()
    assert "softmax loss" in title
    assert "left-to-right chain" in header
    assert f"{found['uuas']:.3f} [{found['uuas_low']:.3f}, " in uuas
    assert f"{found['chain_uuas']:.3f} [" in uuas
