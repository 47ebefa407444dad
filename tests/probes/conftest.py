import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from hyperbolic.__main__ import main
from hyperbolic.probes import (
    find_splits,
    read_treebank,
    write_code_treebank,
    write_synthetic_treebank,
)

POSITIONS = 24
SOURCE = 'def {0}(x):\r\n\t# a | b = \\\n\tif x.{0} == "a  b":\n\t\treturn [x, -1]\n'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERBOLIC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def splits(tmp_path_factory):
    sizes = {"train": 200, "dev": 30, "test": 30}
    return write_synthetic_treebank(tmp_path_factory.mktemp("treebank"), sizes)


@pytest.fixture
def code(tmp_path):
    """A treebank of three functions, one in each split."""
    pytest.importorskip("tree_sitter_python")
    for name in "abc":
        (tmp_path / f"{name}.py").write_bytes(SOURCE.format(name).encode())
    write_code_treebank(sorted(tmp_path.glob("*.py")), tmp_path / "code", lang="python")
    return find_splits(tmp_path / "code")


def tokenizer_like(family, text):
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    if family in {"gpt2", "roberta"}:
        core = Tokenizer(models.BPE())
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=600, special_tokens=specials, initial_alphabet=alphabet
        )
    else:
        core = Tokenizer(models.WordPiece(unk_token="<unk>"))
        core.normalizer = normalizers.BertNormalizer()
        core.pre_tokenizer = pre_tokenizers.Whitespace()
        trainer = trainers.WordPieceTrainer(vocab_size=600, special_tokens=specials)
    core.train_from_iterator(text, trainer)
    if family != "gpt2":
        core.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
        )
    names = {"unk_token": "<unk>", "sep_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, padding_side="left", **names)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, splits):
    """Makes the folder of an untrained three-layer model of a family."""
    text = [" ".join(s.forms) for s in read_treebank(splits["train"]).sentences]
    text += ["a b the cat"] * 50
    root = tmp_path_factory.mktemp("models")

    def make(family="bert"):
        if not (root / family).exists():
            sizes = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 2}
            sizes |= {"vocab_size": 600, "max_position_embeddings": POSITIONS}
            extra = {"t5": {"d_ff": 32}, "gpt2": {"bos_token_id": 0, "eos_token_id": 2}}
            sizes |= extra.get(family, {"intermediate_size": 32})
            config = transformers.AutoConfig.for_model(family, **sizes)
            torch.manual_seed(0)
            transformers.AutoModel.from_config(config).save_pretrained(root / family)
            tokenizer_like(family, text).save_pretrained(root / family)
        return root / family

    return make


@pytest.fixture
def cli(capsys):
    """Runs a command. It gives the parsed JSON, the text, or with `fails` the error message."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert status == (2 if fails else 0), err
        if fails:
            assert not out
            return err.splitlines()[-1]
        return json.loads(out) if "--json" in arguments else out

    return run


def unless_given(flags, **defaults):
    """`flags`, and the defaults that they leave out: a flag may not come twice."""
    pairs = ((f"--{name}", value) for name, value in defaults.items())
    return [*(part for pair in pairs if pair[0] not in flags for part in pair), *flags]


@pytest.fixture
def evaluate(cli):
    """Runs `evaluate`, and gives the probe's metrics without their intervals and the baseline."""

    def evaluate(*arguments):
        printed = cli("evaluate", *arguments, "--json")
        return {name: value for name, value in printed.items() if f"chain_{name}_low" in printed}

    return evaluate


@pytest.fixture
def train(cli, splits, tiny_model, tmp_path):
    def train(*flags, out="run", fails=False):
        data = {} if "--train" in flags else {"treebank": splits["train"].parent}
        flags = unless_given(flags, **data, model=tiny_model(), layer=2, epochs=2, rank=8)
        printed = cli("train", *flags, "--out", tmp_path / out, fails=fails)
        return printed if fails else json.loads((tmp_path / out / "results.json").read_text())

    return train


@pytest.fixture
def small_sweep(cli, splits, tiny_model, tmp_path, monkeypatch):
    """In this process."""
    monkeypatch.setattr("hyperbolic.probes.structural.scoring.intervals.RESAMPLES", 50)

    def sweep(*flags, fails=False):
        data = {} if "--train" in flags else {"treebank": splits["train"].parent}
        grid = {"layers": "1-2", "ranks": 4, "epochs": 2, "out": tmp_path / "out"}
        grid["extra-seeds"] = "none"
        flags = unless_given(flags, **data, model=tiny_model(), workers=1, **grid)
        return cli("sweep", *flags, "--json", fails=fails)

    return sweep


@pytest.fixture
def sweep(small_sweep, no_report):
    """Runs `small_sweep` without its report, which is slow and has tests of its own."""
    return small_sweep


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("hyperbolic.probes.sweeps.study.write_sweep_report", lambda *_: None)


@pytest.fixture
def tense_run(cli, splits, tiny_model, tmp_path):
    """Runs a tense study with the logistic probe, by default on the tiny model."""

    def run(*flags, fails=False):
        flags = unless_given(flags, encoders=tiny_model(), probes="logistic", lang="en")
        return cli("tense", "run", splits["train"], *flags, "--out", tmp_path / "out", fails=fails)

    return run


@pytest.fixture
def corpus(splits, tmp_path):
    sentences = read_treebank(splits["train"]).sentences
    (tmp_path / "corpus.txt").write_text("".join(" ".join(s.forms) + "\n" for s in sentences))
    return tmp_path / "corpus.txt"
