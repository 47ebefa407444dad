"""The drop-in for geoopt's `Lorentz`, whose distances and maps run on `hyperbolic.lorentz`."""

from collections.abc import Callable
from functools import partial

import geoopt
import torch
from geoopt.manifolds.base import ScalingInfo
from torch import Tensor

from hyperbolic import lorentz
from hyperbolic._ops import arguments, rows
from hyperbolic.geoopt import routing, time_first
from hyperbolic.geoopt.replacing import ReplacementMeta, replacement


def _all_pairs(x: Tensor, y: Tensor | None, k: Tensor) -> Tensor:
    arguments.batch_shape(x, y)
    return lorentz.cdist(x[..., 1:], None if y is None else y[..., 1:], c=1 / k.double())


def along(
    formula: Callable[..., Tensor], k: Tensor, inputs: dict[str, Tensor], dim: int
) -> Tensor | None:
    """Return `formula(*inputs, c)` along `dim`, or None if the call must fall back to geoopt."""
    found = routing.for_kernel(k if k.numel() == 1 else None, tuple(inputs.values()), dim)
    if found is None:
        return None
    inputs = dict(zip(inputs, found[1], strict=True))
    rank, dim = rows.checked_dim(inputs, dim)
    c = 1 / k.reshape(()).double()
    if dim == -1:
        return formula(*inputs.values(), c)
    out = formula(*rows.with_dim_last(inputs, rank, dim).values(), c)
    return out.movedim(-1, dim).contiguous()


@replacement
class Lorentz(geoopt.Lorentz, metaclass=ReplacementMeta):
    """geoopt's `Lorentz(k=1.0, learnable=False)`, the hyperboloid, with exact distances and maps.

    It keeps geoopt's layout: a point is `(..., 1 + D)` with the time first, and `k` is `1 / c`. So
    `dist(x, y)` is `hyperbolic.lorentz.dist(x[..., 1:], y[..., 1:], c=1 / k)`. A point's time
    follows from its space coordinates, so it is never read, and its gradient is 0. A `k` for each
    row falls back to geoopt's code.

    Example:
        >>> import torch
        >>> import hyperbolic.geoopt as geoopt
        >>> manifold = geoopt.Lorentz()
        >>> x = manifold.expmap0(torch.tensor([[0.0, 3.0], [0.0, -4.0]]))  # Their time is 0.
        >>> manifold.cdist(x)[0, 1].round(decimals=3)
        tensor(7.)
    """

    __scaling__ = geoopt.Lorentz.__scaling__.copy()
    # A stored model may hold geoopt's class where its code checks for this one.
    _always_accepts_original = True

    def _check_point_on_manifold(
        self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5, dim: int = -1
    ) -> tuple[bool, str | None]:
        """Allow for rounding, without which geoopt's check refuses points far from the origin."""
        k = self.k.detach().to(x.device)[(None,) * (x.ndim - self.k.ndim)]
        x, k = x.movedim(dim, -1), k.movedim(dim, -1)
        if (time_first.excess(x, x, -k) <= atol + rtol * k).all():
            return True, None
        return False, f"'x' minkowski quadratic form is not equal to {(-self.k).tolist()}"

    def _check_vector_on_tangent(
        self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5, dim: int = -1
    ) -> tuple[bool, str | None]:
        x, u = (t.movedim(dim, -1) for t in torch.broadcast_tensors(x, u))
        if (time_first.excess(x, u, 0.0) <= atol).all():
            return True, None
        return False, "Minkowski inner product is not equal to zero"

    @__scaling__(ScalingInfo(1))
    def cdist(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Return the distance from each point of `x` to each point of `y`. geoopt lacks this.

        The manifold's curvature may have the shape `(..., 1, 1)`, which gives a value to each item
        of the batch, such as each head.

        Args:
            x: Points, `(..., N, 1 + D)`.
            y: Points, `(..., M, 1 + D)`. The batch dimensions broadcast. Without it, `x` is
                paired with itself.

        Returns:
            The distances, `(..., N, M)`.

        Raises:
            ValueError: The curvature varies along one of its last two dimensions.
        """
        return routing.cdist(_all_pairs, x, y, self.k)

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False, dim: int = -1) -> Tensor:
        if (out := along(time_first.dist, self.k, {"x": x, "y": y}, dim)) is None:
            return super().dist(x, y, keepdim=keepdim, dim=dim)
        return out if keepdim else out.squeeze(dim)

    def dist0(self, x: Tensor, *, dim: int = -1, keepdim: bool = False) -> Tensor:
        if (out := along(time_first.dist0, self.k, {"x": x}, dim)) is None:
            return super().dist0(x, dim=dim, keepdim=keepdim)
        return out if keepdim else out.squeeze(dim)

    def expmap0(self, u: Tensor, *, project: bool = True, dim: int = -1) -> Tensor:
        out = along(time_first.expmap0, self.k, {"u": u}, dim)
        return super().expmap0(u, project=project, dim=dim) if out is None else out

    def expmap(
        self, x: Tensor, u: Tensor, *, norm_tan: bool = True, project: bool = True, dim: int = -1
    ) -> Tensor:
        formula = partial(time_first.expmap, is_tangent=not norm_tan)
        if (out := along(formula, self.k, {"x": x, "u": u}, dim)) is None:
            return super().expmap(x, u, norm_tan=norm_tan, project=project, dim=dim)
        return out

    retr = expmap

    def logmap0(self, y: Tensor, *, dim: int = -1) -> Tensor:
        out = along(time_first.logmap0, self.k, {"y": y}, dim)
        return super().logmap0(y, dim=dim) if out is None else out

    def logmap(self, x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
        out = along(time_first.logmap, self.k, {"x": x, "y": y}, dim)
        return super().logmap(x, y, dim=dim) if out is None else out

    def transp(self, x: Tensor, y: Tensor, v: Tensor, *, dim: int = -1) -> Tensor:
        out = along(time_first.transp, self.k, {"x": x, "y": y, "v": v}, dim)
        return super().transp(x, y, v, dim=dim) if out is None else out

    def egrad2rgrad(self, x: Tensor, u: Tensor, *, dim: int = -1) -> Tensor:
        out = along(time_first.egrad2rgrad, self.k, {"x": x, "u": u}, dim)
        return super().egrad2rgrad(x, u, dim=dim) if out is None else out

    def logmap0back(self, x: Tensor, *, dim: int = -1) -> Tensor:
        # No point's time is read, so zeros can stand for the origin.
        out = along(time_first.logmap, self.k, {"x": x, "y": torch.zeros_like(x)}, dim)
        return super().logmap0back(x, dim=dim) if out is None else out

    def transp0(self, y: Tensor, u: Tensor, *, dim: int = -1) -> Tensor:
        out = along(time_first.transp0, self.k, {"y": y, "u": u}, dim)
        return super().transp0(y, u, dim=dim) if out is None else out

    def transp0back(self, x: Tensor, u: Tensor, *, dim: int = -1) -> Tensor:
        out = along(time_first.transp0back, self.k, {"x": x, "u": u}, dim)
        return super().transp0back(x, u, dim=dim) if out is None else out
