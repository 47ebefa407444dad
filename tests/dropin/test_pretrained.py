"""Tests our layers as a new head under transformers' `from_pretrained`, by the docs' recipe."""

from functools import partial

import pytest
import torch

from hyperbolic import nn
from tests.support import from_the_docs

transformers = pytest.importorskip("transformers")

WIDTH = 32
LAYERS = [nn.MobiusLinear, nn.PrototypeClassifier, nn.HyperplaneClassifier, nn.LorentzLinear]
LAYERS += [nn.PoincareLinear, nn.BallEmbedding, nn.LorentzEmbedding]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    sizes = {"vocab_size": 9, "hidden_size": WIDTH, "intermediate_size": 4}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def fresh_memory_holds_nan():
    """Fill new tensors with NaN, so that an uninitialised weight cannot look right by chance."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def model_with(make_head):
    class Model(from_the_docs("guides/layers.md", "BertWithPlanes")):
        def __init__(self, config):
            super().__init__(config)
            self.head = make_head(WIDTH, WIDTH)
            self.post_init()

    return Model


def test_the_recipe_gives_logits(checkpoint):
    model = from_the_docs("guides/layers.md", "BertWithPlanes").from_pretrained(checkpoint)
    assert model(torch.tensor([[1, 2, 3]])).isfinite().tolist() == [[True, True]]


def test_the_recipe_starts_near_chance_on_features_as_long_as_berts(checkpoint):
    torch.manual_seed(0)
    model = from_the_docs("guides/layers.md", "BertWithPlanes").from_pretrained(checkpoint)
    features = 21 * torch.nn.functional.normalize(torch.randn(200, WIDTH))
    model.bert.pooler.register_forward_hook(lambda *_: features)
    logits = model(torch.ones(200, 1, dtype=torch.long))
    assert torch.nn.functional.cross_entropy(logits, torch.arange(200) % 2) < 3


def test_the_recipe_stores_a_shared_curvature(checkpoint, tmp_path):
    model = model_with(lambda *sizes: nn.LorentzAttention(*sizes, c=nn.Curvature(0.7)))
    saved = model.from_pretrained(checkpoint)
    assert saved.head.c.item() == pytest.approx(0.7)
    saved.head.curvature.isp_c.data.fill_(2.0)
    from_the_docs("guides/layers.md", "save_with_shared_curvature")(saved, tmp_path)
    loaded = model.from_pretrained(tmp_path)
    assert loaded.head.curvature is loaded.head.query.curvature
    assert loaded.head.curvature.isp_c == 2
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_new_head_starts_as_a_new_layer_does(checkpoint, layer):
    head, new = model_with(layer).from_pretrained(checkpoint).head, layer(WIDTH, WIDTH)
    for found, right in zip(head.parameters(), new.parameters(), strict=True):
        assert type(found) is type(right)
        assert torch.equal(found == 0, right == 0)
        assert found.std().item() == pytest.approx(right.std().item(), 0.2)


@pytest.mark.parametrize("layer", [nn.MobiusLinear, nn.LorentzLinear])
def test_a_loaded_weight_is_kept_beside_a_new_bias(checkpoint, layer, tmp_path):
    saved = model_with(partial(layer, bias=False)).from_pretrained(checkpoint)
    torch.nn.init.normal_(saved.head.weight)
    saved.save_pretrained(tmp_path)
    head = model_with(layer).from_pretrained(tmp_path).head
    assert torch.equal(head.weight, saved.head.weight)
    assert not head.bias.any()


def test_new_attention_is_initialised_and_stored_attention_is_loaded(checkpoint, tmp_path):
    make_head = partial(nn.LorentzAttention, head_curvatures=True)
    model = model_with(make_head).from_pretrained(checkpoint)
    assert model.head.scale.tolist() == model.head.head_c.tolist() == [1] * WIDTH
    for parameter in model.head.parameters():
        assert parameter.isfinite().all()
        parameter.data.normal_()
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_new_tables_are_initialised_and_stored_ones_are_loaded(checkpoint, tmp_path):
    def make_head(*_):
        return torch.nn.ModuleList([nn.Curvature(0.7), *(table(50, 4) for table in LAYERS[-2:])])

    model = model_with(make_head).from_pretrained(checkpoint)
    c, *tables = model.head
    assert c().item() == pytest.approx(0.7)
    for table in tables:
        assert 1e-5 < table.weight.norm(dim=1).min() < table.weight.norm(dim=1).max() < 1e-3
    c.isp_c.data.fill_(2.0)
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
