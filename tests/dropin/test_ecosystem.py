"""Tests our manifolds with the rest of geoopt, the mirrored modules, and `patch`."""

import copy
import importlib
import pickle
import sys
from operator import attrgetter

import geoopt
import pytest
import torch

import hyperbolic
from hyperbolic import geoopt as ours
from hyperbolic.geoopt.importing import MODULES
from hyperbolic.geoopt.replacing import FUNCTIONS, ORIGINALS
from tests.dropin.test_methods import CLASSES
from tests.ops.samples import assert_near, points
from tests.support import ROOT, run, run_python

BALL = geoopt.PoincareBall


@pytest.fixture
def patched():
    ours.patch()
    yield
    ours.unpatch()


def manifold_from(module, kind):
    ball = module.PoincareBall(0.7)
    return {
        "ball": ball,
        "exact": module.PoincareBallExact(0.7),
        "scaled": module.Scaled(ball, 1.5),
        "product": module.ProductManifold((ball, 2), (module.Euclidean(1), 2)),
        "stereographic product": module.StereographicProductManifold(
            (ball, 2), (module.SphereProjection(), 2)
        ),
    }[kind].double()


@pytest.mark.parametrize("kind", ["ball", "exact", "scaled", "product", "stereographic product"])
@pytest.mark.parametrize(
    "optimiser", ["RiemannianAdam", "RiemannianSGD", "SparseRiemannianAdam", "SparseRiemannianSGD"]
)
def test_training_follows_the_same_path(kind, optimiser):
    start, target = points(2, 6, 4, dtype=torch.float64)
    rows = torch.tensor([0, 2, 3])

    def train(module):
        manifold = manifold_from(module, kind)
        table = module.ManifoldParameter(start.clone(), manifold=manifold)
        steps = getattr(module.optim, optimiser)([table], lr=0.03)
        for _ in range(10):
            steps.zero_grad()
            found = torch.nn.functional.embedding(rows, table, sparse="Sparse" in optimiser)
            manifold.dist2(found, target[rows]).sum().backward()
            steps.step()
        return table.detach()

    assert (train(ours) - start).norm() > 0.05
    assert_near(train(ours), train(geoopt), 1e-9)


def test_scaled_scales_cdist_and_the_maps():
    x = points(4, 3, dtype=torch.float64)
    scaled, original = (manifold_from(module, "scaled") for module in (ours, geoopt))
    assert_near(scaled.cdist(x), original.dist(x[:, None], x), 1e-10)
    for method in ("expmap0", "logmap0", "dist0"):
        assert_near(getattr(scaled, method)(x), getattr(original, method)(x), 1e-10)


@pytest.mark.parametrize("name", [*CLASSES, "Lorentz"])
def test_state_and_copies(name):
    original, manifold = getattr(geoopt, name)(0.3), getattr(ours, name)(2, learnable=True)
    right = original.k.item(), repr(original), original.reversible
    manifold.load_state_dict(original.state_dict())
    original.load_state_dict(manifold.state_dict())
    assert (manifold.k.item(), repr(manifold), manifold.reversible) == right
    parameter = geoopt.ManifoldParameter(manifold.projx(points(3, 2)).detach(), manifold=manifold)
    for clone in copy.deepcopy(parameter), pickle.loads(pickle.dumps(parameter)):
        assert type(clone.manifold) is getattr(ours, name)
        assert torch.equal(clone.manifold.dist0(clone), manifold.dist0(parameter))


def test_one_changed_import_reaches_all_of_geoopt():
    assert ours.optim.RiemannianLineSearch is geoopt.optim.RiemannianLineSearch
    assert ours.manifolds.PoincareBall is ours.PoincareBall
    assert ours.manifolds.Sphere is geoopt.Sphere
    with pytest.raises(AttributeError, match="nothing"):
        _ = ours.nothing


@pytest.mark.parametrize("name", MODULES)
def test_every_module_of_geoopt_imports_as_ours(name):
    replaced = {id(original): cls for cls, original in ORIGINALS.items()}
    replaced |= {id(m): importlib.import_module(f"hyperbolic.{n}") for n, m in MODULES.items()}
    for module, functions in FUNCTIONS.items():
        replaced |= {id(getattr(module, name)): new for name, new in functions.items()}
    found, expected = {}, {}
    exec(f"from hyperbolic.{name} import *", found)
    exec(f"from {name} import *", expected)
    is_mirrored = replaced[id(MODULES[name])] is not MODULES[name]
    for key, value in expected.items():
        if is_mirrored and value is not geoopt:
            value = replaced.get(id(value), value)
        assert found[key] is value, key


def test_the_usual_imports_give_our_classes():
    import hyperbolic.geoopt.manifolds.stereographic.manifold as deepest
    from hyperbolic.geoopt.manifolds import lorentz
    from hyperbolic.geoopt.manifolds.stereographic import PoincareBall, math
    from hyperbolic.geoopt.optim import RiemannianAdam

    assert RiemannianAdam is ours.optim.RiemannianAdam is not geoopt.optim.RiemannianAdam
    assert isinstance(geoopt.optim.RiemannianAdam([torch.zeros(1)]), RiemannianAdam)
    assert math.dist.__wrapped__ is geoopt.manifolds.stereographic.math.dist
    assert math._dist is geoopt.manifolds.stereographic.math._dist
    assert PoincareBall is deepest.PoincareBall is ours.PoincareBall is not BALL
    assert ours.manifolds.stereographic.PoincareBall is ours.PoincareBall
    assert lorentz.Lorentz is ours.manifolds.Lorentz is ours.Lorentz
    assert lorentz.math.inner is geoopt.manifolds.lorentz.math.inner
    assert lorentz.math.dist is not geoopt.manifolds.lorentz.math.dist


WITHOUT_SCRIPT = """
import torch
vars(torch.jit).pop("script", None)
before = dict(vars(torch.jit))
{}
import geoopt
assert geoopt.linalg.sym_logm(torch.eye(2)).abs().max() < 1e-6
assert vars(torch.jit) == before
"""


@pytest.mark.parametrize(
    "first_use",
    [
        "import hyperbolic.geoopt; hyperbolic.geoopt.PoincareBall().transp0(*torch.zeros(2, 3))",
        "import hyperbolic; hyperbolic.nn.BallEmbedding(3, 2)",
        "assert torch.load(PATH, weights_only=False).weight.manifold.c == 1",
    ],
    ids=["import", "layer", "pickled layer"],
)
def test_geoopt_works_where_torch_has_no_script(first_use, tmp_path):
    torch.save(hyperbolic.nn.BallEmbedding(3, 2), tmp_path / "layer.pt")
    run_python(WITHOUT_SCRIPT.format(first_use.replace("PATH", repr(str(tmp_path / "layer.pt")))))


def test_patch_reaches_every_path_and_unpatch_undoes_it(patched):
    names = [f"{at}PoincareBall" for at in ("", "manifolds.", "manifolds.stereographic.manifold.")]
    names += ["Lorentz", "manifolds.Lorentz", "manifolds.lorentz.Lorentz", "optim.RiemannianAdam"]
    find = attrgetter(*names, "manifolds.stereographic.math.dist", "manifolds.lorentz.math.dist")
    ours.unpatch()
    before = find(geoopt)
    assert not set(before) & set(find(ours))
    for _ in range(2):
        ours.patch()
    assert find(geoopt) == find(ours)
    assert not hasattr(geoopt.manifolds.lorentz, "PoincareBall")
    geoopt.optim.SparseRiemannianAdam([torch.zeros(2, 2)])
    ours.unpatch()
    assert find(geoopt) == before
    assert not isinstance(BALL(), ours.PoincareBall)


@pytest.mark.parametrize("name", ["PoincareBall", "Lorentz"])
def test_a_manifold_from_before_the_patch_keeps_working(request, name):
    stored = pickle.dumps(earlier := getattr(geoopt, name)(0.3))
    request.getfixturevalue("patched")
    assert isinstance(earlier, getattr(geoopt, name))
    assert isinstance(geoopt.SphereProjection(), geoopt.Stereographic)
    assert not isinstance(geoopt.SphereProjection(), geoopt.PoincareBall)
    assert not isinstance(earlier, type("Special", (getattr(geoopt, name),), {}))
    for clone in copy.deepcopy(earlier), *map(pickle.loads, (stored, pickle.dumps(earlier))):
        assert (type(clone), clone.k) == (getattr(ours, name), earlier.k)


def test_a_script_runs_patched(tmp_path):
    (tmp_path / "beside.py").write_text("from geoopt import Lorentz, PoincareBall")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys; from beside import *; "
        "print(PoincareBall.__module__, Lorentz.__module__, *sys.argv[1:])"
    )
    printed = run(sys.executable, "-m", "hyperbolic.geoopt", script, "-x", cwd=ROOT).stdout
    assert printed.split() == ["hyperbolic.geoopt.manifolds", "hyperbolic.geoopt.lorentz", "-x"]


def test_without_geoopt_only_what_needs_it_fails():
    code = """
import sys; sys.modules["geoopt"] = None
import torch
from hyperbolic import nn, optim
nn.PrototypeClassifier(2, 3)
x = nn.LorentzLinear(3, 3)(nn.LorentzEmbedding(2, 3)(torch.tensor(1)))
assert nn.HyperplaneClassifier(3, 4, space="lorentz")(x).shape == (4,)
(table := nn.BallEmbedding(2, 3, sparse=True))(torch.tensor([1])).sum().backward()
optim.RiemannianSGD(table.parameters(), 100).step()
assert 0.99 < table.weight[1].norm() < 1
try:
    import hyperbolic.geoopt
except ImportError as error:
    print(error)
"""
    assert "pip install geoopt" in run_python(code).stdout


def test_the_example_scores_the_same_with_and_without_the_patch(tmp_path):
    ancestors = [(node, node >> up) for node in range(2, 64) for up in range(1, node.bit_length())]
    closure = tmp_path / "closure.csv"
    closure.write_text("id1,id2\n" + "".join(f"{a},{b}\n" for a, b in ancestors))
    example = ROOT / "examples/wordnet_mammals.py", closure
    unpatched = "import hyperbolic.geoopt, runpy, sys; "
    unpatched += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    plain, patched = (
        float(run(sys.executable, *runner, *example, cwd=ROOT).stdout.split()[3])
        for runner in (("-c", unpatched), ("-m", "hyperbolic.geoopt"))
    )
    assert plain > 0.5
    assert patched == pytest.approx(plain, abs=0.01)


def test_a_module_with_a_manifold_parameter_compiles_and_exports():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.ball = ours.PoincareBall(learnable=True)
            self.table = geoopt.ManifoldParameter(points(4, 3), manifold=self.ball)

        def forward(self, u):
            doubled = self.ball.mobius_add(self.table, self.table)
            return self.ball.dist(self.ball.expmap0(u)[:, None], doubled[None])

    model, u = Model(), torch.randn(5, 3)
    torch.compiler.reset()
    for other in (
        torch.compile(model, fullgraph=True, backend="aot_eager"),
        torch.export.export(model, (u,)).module(),
    ):
        assert_near(other(u), model(u), 1e-6)
