"""Times `lorentz.attention` beside torch's Euclidean attention, and beside the route through it.

    python -m bench.attention [--device cuda] [--csv FILE] [PART_OF_A_NAME ...]

The three take turns, call by call. Nothing is timed until our result is within the contract.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad, scaled_dot_product_attention

from bench.measure import ROUNDS, ms_in_turns, passes, peak_mib, run_command, shown_ms
from hyperbolic import lorentz

CAUSAL, BATCHED, LONG = (1, 8, 2048, 64), (4, 8, 512, 64), (1, 1, 16384, 64)
RIVALS = "ours", "Euclidean", "route"
ERRORS = "distance", "relative error", "gradient's error"
LIMITS = {torch.float32: (1e-4, math.inf, 1e-3), torch.bfloat16: (math.inf, 1e-2, 1e-2)}
COLUMNS = [f"{rival}, {unit}" for unit in ("ms", "MiB") for rival in RIVALS]
COLUMNS += [f"{rival}, {error}" for error in ERRORS for rival in ("ours", "route")]


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _norm2(x: Tensor) -> Tensor:
    return torch.linalg.vecdot(x, x).unsqueeze(-1)


def _lifted(x: Tensor, sign: int, width: int, c: float = 1.0) -> Tensor:
    time = (1 / c + _norm2(_widened(x))).sqrt()
    whole = torch.cat([x, sign * time.to(x.dtype)], -1)
    return pad(whole, (0, width - whole.shape[-1])) if whole.shape[-1] < width else whole


def lift(q: Tensor, k: Tensor, v: Tensor, c: float = 1.0) -> list[Tensor]:
    """Return `[q, -t]`, `[k, t]` and `[v, t]`, padded to one width for torch's flash kernel."""
    width = 1 + max(q.shape[-1], v.shape[-1])
    width += -width % 8 if q.is_cuda else 0
    return [_lifted(x, sign, width, c) for x, sign in ((q, -1), (k, 1), (v, 1))]


def onto_hyperboloid(sums: Tensor, width: int, c: float = 1.0) -> Tensor:
    """Normalise sums of lifted points, and return their `width` space coordinates."""
    space, time = _widened(sums[..., : width + 1]).split([width, 1], -1)
    norm2 = c * (time.square() - _norm2(space))
    return (space * norm2.clamp(min=1).rsqrt()).to(sums.dtype)  # Only rounding takes it below 1.


def through_sdpa(
    q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None = None, *, is_causal: bool = False,
    scale: float | None = None, c: float = 1.0, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    """Do as `lorentz.attention` does with the Lorentzian score, through torch's own attention.

    That score is -2 times the Lorentz product, plus a constant that the softmax ignores.
    """
    scale = 2 * (q.shape[-1] ** -0.5 if scale is None else scale)
    sums = scaled_dot_product_attention(
        *lift(q, k, v, c), attn_mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
    )
    return onto_hyperboloid(sums, v.shape[-1], c)


def in_clusters(count: int, *shape: int) -> Tensor:
    """Return q, k and v. Each head has `count` centres at radius 6, with points 0.1 from them."""
    *batch, length, width = shape[1:]
    centres = lorentz.expmap0(6 * normalize(torch.randn(*batch, count, width), dim=-1))
    offsets = lorentz.expmap0(0.1 * normalize(torch.randn(shape), dim=-1))
    return lorentz.gyroadd(centres[..., torch.randint(count, (length,)), :], offsets)


def of_norm_20(dtype: torch.dtype, *shape: int) -> Tensor:
    return (20 * normalize(torch.randn(shape), dim=-1)).to(dtype)


class Work(NamedTuple):
    shape: tuple[int, int, int, int]
    score: str = "lorentzian"
    points: Callable[..., Tensor] = torch.randn  # q, k and v, for their stacked shape
    is_padded: bool = False


def _errors(found: list[Tensor], exact: list[Tensor]) -> list[float]:
    """Return the `ERRORS`: the first two of the worst row, and the last of the worst gradient."""
    out, right = found[0].double(), exact[0]
    relative = (out - right).norm(dim=-1) / right.norm(dim=-1)
    of_gradients = [(a - b).norm() / b.norm() for a, b in zip(found[1:], exact[1:], strict=True)]
    worst = [torch.stack(of_gradients).max()] if of_gradients else []
    return [float(error) for error in (lorentz.dist(out, right).max(), relative.max(), *worst)]


def _cells(
    calls: dict[str, Callable[[], Any]], exact: list[Tensor] | None, device: str,
    turns: int = ROUNDS,
) -> dict[str, str]:  # fmt: skip
    """Check, time and measure the calls of some of the `RIVALS`."""
    cells = dict.fromkeys(COLUMNS, "")
    for rival in "ours", "route":
        if exact and rival in calls:
            errors = _errors(found := calls[rival](), exact)
            for name, error, limit in zip(ERRORS, errors, LIMITS[found[0].dtype], strict=False):
                assert rival == "route" or error <= limit, f"our {name} is {error}"
                cells[f"{rival}, {name}"] = f"{error:.1e}"
    for rival, ms in zip(calls, ms_in_turns([*calls.values()], device, turns), strict=True):
        cells[f"{rival}, ms"] = shown_ms(ms)
        cells[f"{rival}, MiB"] = f"{peak_mib(calls[rival], on_gpu=device == 'cuda'):.0f}"
    return cells


def both_passes(work: Work, device: str) -> dict[str, str]:
    """Euclidean attention always gets standard normal inputs, on which no weight underflows."""
    torch.manual_seed(0)
    points = work.points(3, *work.shape).to(device)
    options: dict[str, Any] = {"is_causal": work.shape != BATCHED}
    if work.is_padded:
        batch, _, length, _ = work.shape
        lengths = torch.randint(length // 2, length, (batch, 1, 1, 1))
        options["attn_mask"] = (torch.arange(length) < lengths).to(device)
    ours = partial(lorentz.attention, score=work.score, **options)
    route = partial(through_sdpa, **options)
    euclidean = partial(scaled_dot_product_attention, **options)
    calls = {"ours": passes(ours, points), "Euclidean": passes(euclidean, torch.randn_like(points))}
    if has_route := work.score == "lorentzian":
        calls["route"] = passes(route, points)
    exact = passes(route if has_route else ours, points.double())()
    return _cells(calls, exact, device, 2 if work.shape == LONG else ROUNDS)


@torch.no_grad()
def one_query(length: int, device: str) -> dict[str, str]:
    """The route's cache holds lifted keys and values, so that it lifts only the query."""
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, 8, count, 64, device=device) for count in (1, length, length))
    _, *cached = lift(q, k, v)
    width, scale = cached[0].shape[-1], 2 * q.shape[-1] ** -0.5

    def route() -> list[Tensor]:
        sums = scaled_dot_product_attention(_lifted(q, -1, width), *cached, scale=scale)
        return [onto_hyperboloid(sums, v.shape[-1])]

    calls = {
        "ours": lambda: [lorentz.attention(q, k, v)],
        "Euclidean": lambda: scaled_dot_product_attention(q, k, v),
        "route": route,
    }
    return _cells(calls, [through_sdpa(q.double(), k.double(), v.double())], device)


def transformer_step(length: int, device: str) -> dict[str, str]:
    """The learning rate is 0, so every step does the same work."""
    from examples import transformer  # It needs the probes' packages, and `through_sdpa` does not.

    torch.manual_seed(0)
    alphabet, calls = 100, {}
    windows = torch.randint(alphabet, (1, length + 1), device=device)
    for rival, geometry in ("ours", "lorentz"), ("Euclidean", "euclidean"):
        model = transformer.Transformer(transformer.GEOMETRIES[geometry], alphabet).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0, fused=True)
        calls[rival] = partial(transformer.step, model, optimizer, windows)
    return _cells(calls, None, device, 2 * ROUNDS)


def _named(work: Work, data: str = "") -> tuple[str, Callable[[str], dict[str, str]]]:
    shape = "×".join(map(str, work.shape)) + ("" if work.shape == BATCHED else " causal")
    return ", ".join(filter(None, [work.score, shape, data])), partial(both_passes, work)


_SCORES = "lorentzian", "distance"
WORKS = dict(
    [
        *(_named(Work(shape, score)) for score in _SCORES for shape in (CAUSAL, BATCHED)),
        _named(Work(BATCHED, is_padded=True), "a padding mask"),
        *(
            _named(Work(shape, score, partial(in_clusters, count)), data)
            for score in _SCORES
            for shape, count, data in (
                (CAUSAL, 1, "a tight cluster"),
                (BATCHED, 1, "a tight cluster"),
                (BATCHED, 8, "8 tight clusters"),
            )
        ),
        _named(Work(LONG)),
        _named(Work(BATCHED, points=partial(of_norm_20, torch.float32)), "norm 20"),
        _named(Work(BATCHED, points=partial(of_norm_20, torch.bfloat16)), "norm 20 in bfloat16"),
        ("lorentzian, one query and 1×8×16384×64 keys, forward", partial(one_query, 16384)),
        ("a step of the untrained transformer, 2,048 tokens", partial(transformer_step, 2048)),
    ]
)

if __name__ == "__main__":
    run_command(__doc__, WORKS)
