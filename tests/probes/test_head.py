"""Directed, labelled trees, with their control task and their code length."""

import json
import math
from types import SimpleNamespace

import networkx
import numpy as np
import pytest
import torch

import hyperbolic
from hyperbolic import probes
from hyperbolic.probes.data.arborescence import best_tree
from hyperbolic.probes.data.gold import Gold
from hyperbolic.probes.structural.probes.registry import BUILTIN_PROBES
from hyperbolic.probes.structural.runs.codelength import online_code
from hyperbolic.probes.structural.tasks import ControlTask
from tests.ops.samples import random_parents
from tests.probes.support import modification_times, read_csv, sentence


@pytest.mark.parametrize("size", [1, 2, 3, 5, 9, 20])
@pytest.mark.parametrize("love_of_the_root", [-5, 0, 5])
def test_the_tree_is_the_best_with_one_root(size, love_of_the_root):
    for scores in np.random.default_rng(size).normal(size=(8, size, size)):
        scores += love_of_the_root * np.eye(size)
        graph = networkx.DiGraph()
        for (word, head), score in np.ndenumerate(scores):
            graph.add_edge(-1 if head == word else head, word, weight=score - 1e3 * (head == word))
        heads = {word: head for head, word in networkx.maximum_spanning_arborescence(graph).edges}
        assert best_tree(scores).tolist() == [heads[word] for word in range(size)]


@pytest.mark.parametrize("size", [2, 7, 1500])
def test_ties_give_a_tree_too(size):
    hyperbolic.Trees(best_tree(np.zeros((size, size))).tolist())


@pytest.mark.parametrize("kind", BUILTIN_PROBES)
def test_the_loss_is_the_likelihood_of_each_sentence_alone(kind):
    sentences = [sentence(random_parents(n)) for n in (5, 1, 130, 2, 70)]
    gold, vectors = Gold(sentences), torch.randn(208, 6, dtype=torch.float64)
    relations = gold.relations()
    probe = probes.RunSettings(None, 0, kind, "head", 3).new_probe(6, relations).double()
    for weight in probe.parameters():
        weight.data.normal_(std=0.3)
    total = 0
    for own, h in zip(sentences, vectors.split(gold.trees.lengths), strict=True):
        places = probe.as_head(torch.cat([h, probe.root]))
        logits = -probe.space.squared_distances(probe.as_dependent(h), places)
        logits = (logits / probe.log_temperature.exp()).fill_diagonal_(-math.inf).log_softmax(1)
        kinds = (h @ probe.relation_weight.T + probe.relation_bias).log_softmax(1)
        for at, word in enumerate(own.words):
            total -= logits[at, word.parent]
            total -= kinds[at, relations.index(word.relation) - 1] if word.parent >= 0 else 0
    torch.testing.assert_close(probe.loss(vectors, gold.trees_for(relations)), total / 5)


def test_scores_are_those_of_conll_2018_on_what_parse_writes(
    train, cli, evaluate, splits, tmp_path
):
    text = splits["test"].read_text().replace("\tnsubj\t", "\tnsubj:x\t")
    (gold := tmp_path / "gold.conllu").write_text(text.replace("\tamod\t", "\tunseen\t"))
    data = "--train", splits["train"], "--dev", splits["dev"], "--test", gold
    results = train(*data, "--task", "head", "--epochs", 8, "--learning-rate", 0.02)
    cli("parse", tmp_path / "run", gold, "--out", tmp_path / "found.conllu")
    right, found = (
        [word for own in probes.read_treebank(file).sentences for word in own.words]
        for file in (gold, tmp_path / "found.conllu")
    )
    attached = [(a, b) for a, b in zip(right, found, strict=True) if a.parent == b.parent]
    labelled = [a for a, b in attached if a.relation.split(":")[0] == b.relation]
    assert results["test"] == {"uas": len(attached) / len(right), "las": len(labelled) / len(right)}
    assert results["test"]["uas"] > results["test"]["las"] > results["chain"]["test"]["uas"]
    assert all((word.parent < 0) == (word.relation == "root") for word in found)

    table = "--predictions", tmp_path / "words.csv"
    assert evaluate(tmp_path / "run", gold, *table) == results["test"]
    rows = [list(row.values())[3:] for row in read_csv(table[1])]
    assert rows == [
        [str(a.parent + 1), a.relation, str(b.parent + 1), b.relation]
        for a, b in zip(right, found, strict=True)
    ]
    assert "--overwrite" in cli("evaluate", tmp_path / "run", gold, *table, fails=True)
    cli("parse", tmp_path / "run", "the cat", "--out", tmp_path / "tree.svg")
    assert ">root<" in (tmp_path / "tree.svg").read_text()
    assert "its own roots" in cli("parse", tmp_path / "run", "a", "--depth", "x", fails=True)


def test_a_distance_probes_predictions_give_its_uuas(train, cli, splits, tmp_path):
    results, table = train(), ("--predictions", tmp_path / "words.csv")
    cli("evaluate", tmp_path / "run", splits["test"], *table)
    rows = [row for row in read_csv(table[1]) if row["gold_relation"] != "punct"]
    gold, found = (
        {(r["sent_id"], frozenset((r["id"], r[head]))) for r in rows if r[head] != "0"}
        for head in ("gold_head", "predicted_head")
    )
    assert len(gold & found) / len(gold) == results["test"]["uuas"]
    train("--task", "depth", out="depth")
    message = cli("evaluate", tmp_path / "depth", splits["test"], *table, "--overwrite", fails=True)
    assert "a depth probe has no trees" in message


def test_a_control_head_follows_from_the_word_alone():
    labels = torch.from_numpy(Gold([sentence(random_parents(300))] * 2).labels(())).view(2, 300, 3)
    heads = ControlTask().parents(labels, torch.tensor(300))
    assert torch.equal(heads[0], heads[1])
    assert all(70 < (heads[0] == head).sum() < 130 for head in (-1, 0, 299))
    assert (heads[0] != torch.arange(300)).all()


def test_each_seed_draws_its_own_control_heads():
    labels = torch.from_numpy(Gold([sentence(random_parents(900))]).labels(()))[None]

    def heads(seed):
        probe = probes.RunSettings(None, 0, task="head-control", seed=seed).new_probe(4)
        return probe.get_task().parents(labels, torch.tensor(900))

    assert torch.equal(heads(1), heads(1))
    for one, other in (0, 1), (1, 2), (0, 2**62):
        assert 250 < (heads(one) == heads(other)).sum() < 350  # A third agree by chance.


def test_a_control_run_is_scored_on_the_draw_that_it_records(sweep, evaluate, splits, tmp_path):
    flags = "--tasks", "head", "--probes", "euclidean", "--layers", 1, "--seeds", 4
    sweep(*flags, "--controls", "control-task")
    (run,) = tmp_path.glob("out/runs/*control-task*")
    results = json.loads((run / "results.json").read_text())
    assert evaluate(run, splits["test"]) == results["test"]
    del results["config"]["control_seed"]
    (run / "results.json").write_text(json.dumps(results))
    labels = torch.tensor([[[0, 0, form_hash] for form_hash in (3, 2**32 - 2, 7, 8, 9)]])
    task = probes.load_run(run).probe.get_task()
    assert task.parents(labels, torch.tensor(5)).tolist() == [[-1, 4, 0, 4, -1]]


def test_a_run_on_the_control_task_has_its_picture_and_its_baseline(train, cli, splits, tmp_path):
    results = train("--task", "head-control")
    assert (tmp_path / "run/tree.png").read_bytes().startswith(b"\x89PNG")
    command = "evaluate", tmp_path / "run", splits["test"]
    assert cli(*command, "--json")["chain_accuracy"] == results["chain"]["test"]["accuracy"]
    assert "has no trees" in cli(*command, "--predictions", tmp_path / "a.csv", fails=True)


def test_the_online_code_of_a_probe_that_knows_nothing_is_the_uniform_one():
    gold, parts = Gold([sentence(random_parents(2 + n % 5)) for n in range(1000)]), []
    relations, settings = gold.relations(), probes.RunSettings(None, 0, task="head")
    examples = probes.Examples(torch.zeros(len(gold.parents), 4), gold.trees_for(relations))

    def train_on(sentences):
        parts.append(set(sentences.tolist()))
        return SimpleNamespace(probe=settings.new_probe(4, relations), fault=None)

    code = online_code(settings, examples, train_on)[1]
    assert list(map(len, parts)) == [1, 2, 4, 8, 16, 32, 62, 125, 250, 500]
    assert parts[3] < parts[4]
    uniform = sum(n * math.log2(n) + (n - 1) * math.log2(3) for n in gold.trees.lengths)
    assert list(code.values()) == pytest.approx([uniform, uniform, 1])


def test_a_sweep_has_the_control_task_and_the_code_length(small_sweep, splits, tmp_path):
    flags = "--tasks", "head", "--probes", "euclidean", "--layers", 0
    flags += "--train", splits["dev"], "--dev", splits["test"]
    results = small_sweep(*flags, "--controls", "control-task,codelength")
    (summary, _), (control,), (code,) = map(results.get, ("summary", "selectivity", "codelength"))
    assert control["selectivity"] == pytest.approx(summary["uas"] - control["control_accuracy"])
    assert code["compression"] == code["uniform_bits"] / code["bits"] > 1
    assert all(word in (tmp_path / "out/report.html").read_text() for word in ("kbit", "Voita"))
    stamps = modification_times(tmp_path / "out")
    assert small_sweep(*flags, "--controls", "control-task,codelength") == results
    assert modification_times(tmp_path / "out") == stamps
    assert probes.Grid("m", tasks=["head"]).controls[-2:] == ("control-task", "codelength")
