"""The drop-ins for geoopt's stereographic manifolds, whose methods run on our kernels.

This module also takes the place of `geoopt.manifolds`, whose other names `mirroring.py` adds to it.
"""

from functools import lru_cache

import geoopt
import torch
from geoopt.manifolds.base import ScalingInfo
from geoopt.manifolds.stereographic import math as geoopt_math
from torch import Tensor

from hyperbolic._core import modes
from hyperbolic._ops import cdist
from hyperbolic.geoopt import ball, routing
from hyperbolic.geoopt.replacing import ReplacementMeta, replacement

_GEOOPT_C_PROPERTY = geoopt.PoincareBall.c  # A subclass may override it with another formula.


@lru_cache(maxsize=64)
def _softplus(stored: float, dtype: torch.dtype) -> float:
    """Return geoopt's c, rounded as geoopt rounds it. That costs a fifth of a small op."""
    return torch.nn.functional.softplus(torch.tensor(stored, dtype=dtype, device="cpu")).item()


def _geoopt_cdist(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    return geoopt_math.dist(x.unsqueeze(-2), y.unsqueeze(-3), k=k, keepdim=True).squeeze(-1)


@replacement
class Stereographic(geoopt.Stereographic, metaclass=ReplacementMeta):
    """geoopt's `Stereographic(k=0.0, learnable=False)`, a space of any constant curvature `k`.

    With one `k` of at most 0, its distances, maps and Möbius operations run on our kernels. A
    positive `k`, or one for each row, falls back to geoopt's code. Each call reads the sign of `k`,
    which breaks a compiled graph and waits for a GPU, so prefer `PoincareBall` where it will do.
    """

    __scaling__ = geoopt.Stereographic.__scaling__.copy()
    _may_be_a_sphere = True

    def _ball_curvature(self) -> ball.OptionalC:
        return ball.curvature_of(self.k)

    def _map(
        self, op: str, inputs: dict[str, Tensor], dim: int, project: bool = False
    ) -> Tensor | None:
        return ball.row_op(op, self._ball_curvature(), inputs, dim, project)

    @__scaling__(ScalingInfo(1))
    def cdist(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Return the distance from each point of `x` to each point of `y`. geoopt lacks this.

        The manifold's curvature may have the shape `(..., 1, 1)`, which gives a value to each item
        of the batch, such as each head.

        Args:
            x: Points, `(..., N, D)`.
            y: Points, `(..., M, D)`. The batch dimensions broadcast. Without it, `x` is
                paired with itself.

        Returns:
            The distances, `(..., N, M)`.

        Raises:
            ValueError: The curvature varies along one of its last two dimensions.
        """
        return routing.cdist(self._all_pairs, x, y, self.k)

    def _all_pairs(self, x: Tensor, y: Tensor | None, k: Tensor) -> Tensor:
        """Return `cdist` for a k that is 0-d, or that has the batch shape of x and y."""
        if not self._may_be_a_sphere or (k <= 0).all():
            return cdist.all_pairs(x, y, -k, "ball", floored=True)
        other = x if y is None else y
        if not k.ndim:
            return _geoopt_cdist(x, other, k)
        # The kernel takes the spheres for flat, and geoopt's distances then replace those items.
        is_sphere = ~(k <= 0)
        out = cdist.all_pairs(x, y, -k.masked_fill(is_sphere, 0), "ball", floored=True)
        on_spheres = _geoopt_cdist(x[is_sphere], other[is_sphere], k[is_sphere].view(-1, 1, 1, 1))
        return out.index_put((is_sphere,), on_spheres.to(out.dtype))

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False, dim: int = -1) -> Tensor:
        if (out := self._map("dist", {"x": x, "y": y}, dim)) is None:
            return super().dist(x, y, keepdim=keepdim, dim=dim)
        return out if keepdim else out.squeeze(dim)

    def dist2(self, x: Tensor, y: Tensor, *, keepdim: bool = False, dim: int = -1) -> Tensor:
        return Stereographic.dist(self, x, y, keepdim=keepdim, dim=dim).square()

    def dist0(self, x: Tensor, *, dim: int = -1, keepdim: bool = False) -> Tensor:
        if (out := self._map("dist0", {"x": x}, dim)) is None:
            return super().dist0(x, dim=dim, keepdim=keepdim)
        return out if keepdim else out.squeeze(dim)

    def dist2plane(
        self,
        x: Tensor,
        p: Tensor,
        a: Tensor,
        *,
        dim: int = -1,
        keepdim: bool = False,
        signed: bool = False,
        scaled: bool = False,
    ) -> Tensor:
        out = ball.dist2plane(self._ball_curvature(), x, p, a, dim, signed=signed, scaled=scaled)
        if out is None:
            return super().dist2plane(
                x, p, a, dim=dim, keepdim=keepdim, signed=signed, scaled=scaled
            )
        return out if keepdim else out.squeeze(dim)

    def projx(self, x: Tensor, *, dim: int = -1) -> Tensor:
        out = self._map("project", {"the input x": x}, dim, project=True)
        return super().projx(x, dim=dim) if out is None else out

    def retr(self, x: Tensor, u: Tensor, *, dim: int = -1) -> Tensor:
        return Stereographic.projx(self, x + u, dim=dim)

    def expmap0(self, u: Tensor, *, dim: int = -1, project: bool = True) -> Tensor:
        out = self._map("expmap0", {"u": u}, dim, project)
        return super().expmap0(u, dim=dim, project=project) if out is None else out

    def expmap(self, x: Tensor, u: Tensor, *, project: bool = True, dim: int = -1) -> Tensor:
        out = self._map("expmap", {"x": x, "u": u}, dim, project)
        return super().expmap(x, u, project=project, dim=dim) if out is None else out

    def logmap0(self, x: Tensor, *, dim: int = -1) -> Tensor:
        out = self._map("logmap0", {"x": x}, dim)
        return super().logmap0(x, dim=dim) if out is None else out

    def logmap(self, x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
        out = self._map("logmap", {"x": x, "y": y}, dim)
        return super().logmap(x, y, dim=dim) if out is None else out

    def mobius_add(self, x: Tensor, y: Tensor, *, dim: int = -1, project: bool = True) -> Tensor:
        out = self._map("mobius_add", {"x": x, "y": y}, dim, project)
        return super().mobius_add(x, y, dim=dim, project=project) if out is None else out

    def mobius_sub(self, x: Tensor, y: Tensor, *, dim: int = -1, project: bool = True) -> Tensor:
        return Stereographic.mobius_add(self, x, -y, dim=dim, project=project)

    def mobius_matvec(self, m: Tensor, x: Tensor, *, dim: int = -1, project: bool = True) -> Tensor:
        out = ball.mobius_matvec(self._ball_curvature(), m, x, dim, project)
        return super().mobius_matvec(m, x, dim=dim, project=project) if out is None else out

    def mobius_scalar_mul(
        self, r: Tensor, x: Tensor, *, dim: int = -1, project: bool = True
    ) -> Tensor:
        out = ball.scalar_mul(self._ball_curvature(), r, x, dim, project)
        return super().mobius_scalar_mul(r, x, dim=dim, project=project) if out is None else out

    def mobius_pointwise_mul(
        self, w: Tensor, x: Tensor, *, dim: int = -1, project: bool = True
    ) -> Tensor:
        out = ball.pointwise_mul(self._ball_curvature(), w, x, dim, project)
        return super().mobius_pointwise_mul(w, x, dim=dim, project=project) if out is None else out

    def transp(self, x: Tensor, y: Tensor, v: Tensor, *, dim: int = -1) -> Tensor:
        out = ball.transp(self._ball_curvature(), x, y, v, dim)
        return super().transp(x, y, v, dim=dim) if out is None else out

    def transp0(self, y: Tensor, u: Tensor, *, dim: int = -1) -> Tensor:
        out = ball.transp0(self._ball_curvature(), y, u, dim)
        return super().transp0(y, u, dim=dim) if out is None else out

    def transp0back(self, y: Tensor, u: Tensor, *, dim: int = -1) -> Tensor:
        out = ball.transp0back(self._ball_curvature(), y, u, dim)
        return super().transp0back(y, u, dim=dim) if out is None else out

    def egrad2rgrad(self, x: Tensor, u: Tensor, *, dim: int = -1) -> Tensor:
        out = ball.egrad2rgrad(self._ball_curvature(), x, u, dim)
        return super().egrad2rgrad(x, u, dim=dim) if out is None else out

    def weighted_midpoint(
        self,
        xs: Tensor,
        weights: Tensor | None = None,
        *,
        reducedim: list[int] | None = None,
        dim: int = -1,
        keepdim: bool = False,
        lincomb: bool = False,
        posweight: bool = False,
        project: bool = True,
    ) -> Tensor:
        flags = {"keepdim": keepdim, "lincomb": lincomb, "posweight": posweight, "project": project}
        out = ball.weighted_midpoint(self._ball_curvature(), xs, weights, reducedim, dim, **flags)
        if out is None:
            return super().weighted_midpoint(xs, weights, reducedim=reducedim, dim=dim, **flags)
        return out


@replacement
class StereographicExact(Stereographic, geoopt.StereographicExact):
    """geoopt's `StereographicExact`: a `Stereographic` whose retraction is the exponential map."""

    retr = Stereographic.expmap


@replacement
class PoincareBall(Stereographic, geoopt.PoincareBall):
    """geoopt's `PoincareBall(c=1.0, learnable=False)`, on our kernels.

    It has the methods of `Stereographic`. Its curvature cannot be positive, so no call has to read
    that value, and the methods with kernels compile as one graph. As in geoopt, the maps clip
    their results to radius `(1 - eps) / sqrt(c)`, where `eps` is 4e-3 in float32 and 1e-5 in
    float64, and a point outside the ball gives finite results.

    Example:
        >>> import torch
        >>> import hyperbolic.geoopt as geoopt
        >>> ball = geoopt.PoincareBall(c=1.0)
        >>> ball.cdist(torch.tensor([[0.0, 0.0], [0.5, 0.0]]))
        tensor([[0.0000, 1.0986],
                [1.0986, 0.0000]])
    """

    _may_be_a_sphere = False

    def _ball_curvature(self) -> ball.OptionalC:
        if modes.may_bypass() and type(self).c is _GEOOPT_C_PROPERTY:
            stored: Tensor = self.isp_c
            if ball.is_constant(stored):
                return _softplus(stored.item(), stored.dtype)
        c: Tensor = self.c
        return c if c.numel() == 1 else None


@replacement
class PoincareBallExact(PoincareBall, StereographicExact, geoopt.PoincareBallExact):
    """geoopt's `PoincareBallExact`: a `PoincareBall` whose retraction is the exponential map."""
