"""Convolutions of images whose pixels are points, with their coordinates along the channels.

Each layer joins the points of a patch into one, and applies a linear layer to that. The joined
point is never formed. Its products with the weight are one call of torch's `conv2d`, and its norm
is a sum over the patch of the pixels' squared norms.
"""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from hyperbolic._core import checks
from hyperbolic._ops import rows
from hyperbolic._ops.poincare_output import poincare_output
from hyperbolic._ops.squared_norms import squared_norms
from hyperbolic.curvature import Curvature, Curved
from hyperbolic.kernels.interface import working_dtype
from hyperbolic.nn._common import follows_autocast, for_product, reset_planes

Size = int | tuple[int, int]


def _pair(name: str, size: tuple[int, ...], least: int) -> tuple[int, int]:
    """Check a size that torch has expanded to a tuple, and return its height and width."""
    if len(size) not in {1, 2} or not all(n == int(n) and n >= least for n in size):
        raise ValueError(f"{name} must be one or two integers of at least {least}, got {size}")
    return int(size[0]), int(size[-1])


class _Convolution(Curved):
    """What both convolutions share: the arguments of `torch.nn.Conv2d`, and the patches."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        c: float | Curvature = 1.0,
    ) -> None:
        super().__init__(c)
        if min(in_channels, out_channels) < 1:
            raise ValueError(
                "a point needs a coordinate, so in_channels and out_channels must be at least 1, "
                f"got {in_channels} and {out_channels}"
            )
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"dtype must be a real floating-point type, got {dtype}")
        # torch's layer checks the arguments. On the meta device, it allocates and draws nothing.
        sizes = kernel_size, stride, padding, dilation
        plain = nn.Conv2d(in_channels, out_channels, *sizes, groups, False, padding_mode, "meta")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = _pair("kernel_size", plain.kernel_size, 1)
        self.stride = _pair("stride", plain.stride, 1)
        self.dilation = _pair("dilation", plain.dilation, 1)
        given, self.padding_mode = plain.padding, padding_mode
        self.padding = given if isinstance(given, str) else _pair("padding", given, 0)

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.weight = parameter(out_channels, in_channels // groups, *self.kernel_size)
        self.bias = parameter(out_channels) if bias else None
        self._extend()
        self.reset_parameters()

    def _extend(self) -> None:
        """Set what the layer has besides `weight` and `bias`, so that it needs no `__init__`."""

    def reset_parameters(self) -> None:
        raise NotImplementedError

    def _reach(self, axis: int) -> int:
        """Return how far the last pixel of a patch lies from its first, along 0 or 1."""
        return self.dilation[axis] * (self.kernel_size[axis] - 1)

    def _margins(self, axis: int) -> tuple[int, int]:
        """Return the padding before and after the image, along 0 or 1."""
        if not isinstance(self.padding, str):
            return self.padding[axis], self.padding[axis]
        total = self._reach(axis) if self.padding == "same" else 0
        return total // 2, total - total // 2

    def _batched(self, x: Tensor) -> Tensor:
        """Check the images, and return them with a batch dimension."""
        checks.points("x", x)
        checks.alike("the layer's weight", self.weight, x)
        if x.ndim not in {3, 4} or x.shape[-3] != self.in_channels:
            image = f"{self.in_channels}, height, width"
            raise ValueError(
                f"x must have shape (batch, {image}) or ({image}), got {tuple(x.shape)}"
            )
        for axis, name in enumerate(("height", "width")):
            padded = x.shape[axis - 2] + sum(self._margins(axis))
            if padded <= self._reach(axis):
                raise ValueError(
                    f"x has shape {tuple(x.shape)}, so its {name} is {padded} with the padding, "
                    f"but the kernel spans {self._reach(axis) + 1}"
                )
        return x if x.ndim == 4 else x[None]

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Tensor:
        (top, bottom), (left, right) = self._margins(0), self._margins(1)
        if self.padding_mode != "zeros" or (top, left) != (bottom, right):
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            x, top, left = nn.functional.pad(x, (left, right, top, bottom), mode), 0, 0
        return torch.conv2d(x, weight, bias, self.stride, (top, left), self.dilation, groups)

    def _patch_norms(self, x: Tensor, c: float | Tensor, factor: float) -> Tensor:
        """Return `factor` times c times each patch's squared norm, (batch, 1, H, W) in float64."""
        of_pixels = squared_norms(x, c, 1)
        box = of_pixels.new_full((1, 1, *self.kernel_size), factor)
        return self._convolve(of_pixels, box, None, 1)

    def extra_repr(self) -> str:
        defaults = {"kernel_size": None, "stride": None, "padding": (0, 0), "dilation": (1, 1)}
        shown = [
            f"{name}={getattr(self, name)!r}"
            for name, default in (defaults | {"groups": 1, "padding_mode": "zeros"}).items()
            if getattr(self, name) != default
        ]
        sizes = f"{self.in_channels}, {self.out_channels}"
        return ", ".join([sizes, *shown, f"bias={self.bias is not None}"])


def _log_beta(width: int) -> float:
    """Return log B(width / 2, 1 / 2), but for a constant."""
    return math.lgamma(width / 2) - math.lgamma(width / 2 + 0.5)


class PoincareConv2d(_Convolution):
    """The convolution of Shimizu et al. (2021), on images whose pixels lie in the Poincaré ball.

    It joins a patch's points by the paper's β-concatenation, which concatenates their tangent
    vectors at the origin, and scales them so that the expected norm stays the same. It then applies
    a `PoincareLinear`. The parameters are Euclidean, so any optimiser works.

    Args:
        in_channels: The width of the input points.
        out_channels: The width of the output points.
        kernel_size: The height and the width of a patch, or one number for both.
        stride: The step from one patch to the next.
        padding: The number of pixels that are added on each side, or `"same"` or `"valid"`.
        dilation: The step between the pixels of a patch.
        groups: The number of blocks of the weight, outside which it is 0. A pixel stays one point.
        bias: Whether the layer has a bias.
        padding_mode: `"zeros"`, which pads with the origin, or `"reflect"`, `"replicate"` or
            `"circular"`.
        device: The device of the parameters.
        dtype: The dtype of the parameters.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.

    Attributes:
        weight: The planes' normals, `(out_channels, in_channels / groups, *kernel_size)`.
        bias: Half of each plane's signed distance from the origin, `(out_channels,)`, or None.

    Example:
        >>> import torch, hyperbolic
        >>> images = hyperbolic.expmap0(torch.ones(2, 3, 8, 8), dim=1)
        >>> out = hyperbolic.nn.PoincareConv2d(3, 16, 3, stride=2, padding=1)(images)
        >>> out.shape, bool(out.norm(dim=1).max() < 1)
        (torch.Size([2, 16, 4, 4]), True)
    """

    def _extend(self) -> None:
        joined = self.in_channels * math.prod(self.kernel_size)
        self._beta_ratio = math.exp(_log_beta(joined) - _log_beta(self.in_channels))

    def reset_parameters(self) -> None:
        """Draw planes through the origin at random, with rows of about the length 1/2."""
        reset_planes(self.weight, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer. Its convolution follows autocast, and the rest does not.

        Args:
            x: Images, `(batch, in_channels, H, W)` or `(in_channels, H, W)`, in either memory
                format. Each pixel is a point of the ball.

        Returns:
            Images with `out_channels` channels, in the dtype and the memory format of `x`.
        """
        images, c, beta = self._batched(x), self.c, self._beta_ratio
        tangents = rows.apply("logmap0", {"x": images.to(working_dtype(x))}, c, 1, "ball")
        if images.stride(1) != 1:  # A row op's result is in the format channels_last.
            tangents = tangents.flatten().view(images.shape)
        weight = for_product(self.weight)
        zz = self._patch_norms(tangents, c, beta * beta)
        product = self._convolve(tangents, beta * weight, None, self.groups)
        out = poincare_output(product, zz, weight, self.bias, c, dim=1, tangent=True, dtype=x.dtype)
        return out if x.ndim == 4 else out[0]


class LorentzConv2d(_Convolution):
    """The convolution of Bdeir et al. (2024), on images whose pixels lie on the hyperboloid.

    It joins a patch's points by concatenating their space coordinates, and applies a
    `LorentzLinear`. So the result is `conv2d(x, weight, bias)` plus `time_weight` times
    `sqrt(1 + c‖patch‖²)`. The parameters are Euclidean, so any optimiser works.

    Args:
        in_channels: The number of space coordinates of the input points.
        out_channels: The number of space coordinates of the output points.
        kernel_size: The height and the width of a patch, or one number for both.
        stride: The step from one patch to the next.
        padding: The number of pixels that are added on each side, or `"same"` or `"valid"`.
        dilation: The step between the pixels of a patch.
        groups: The number of blocks of the weight, outside which it is 0. A pixel stays one point.
        bias: Whether the layer has a bias.
        padding_mode: `"zeros"`, which pads with the origin, or `"reflect"`, `"replicate"` or
            `"circular"`.
        device: The device of the parameters.
        dtype: The dtype of the parameters.
        c: Minus the curvature: a number that is at least 0, or a `Curvature`.

    Attributes:
        weight: The weight of the space coordinates,
            `(out_channels, in_channels / groups, *kernel_size)`.
        time_weight: The weight of `sqrt(c)` times the joined point's time, `(out_channels,)`.
        bias: The bias, `(out_channels,)`, or None.

    Example:
        >>> import torch, hyperbolic
        >>> layer = hyperbolic.nn.LorentzConv2d(3, 16, 3, padding="same")
        >>> layer(torch.ones(2, 3, 8, 8)).shape
        torch.Size([2, 16, 8, 8])
    """

    def _extend(self) -> None:
        self.time_weight = nn.Parameter(self.weight.new_empty(self.out_channels))

    def reset_parameters(self) -> None:
        """Draw the weight as `torch.nn.Conv2d` does, and zero the time's weight and the bias."""
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        nn.init.zeros_(self.time_weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer. Its convolution follows autocast.

        Args:
            x: Images, `(batch, in_channels, H, W)` or `(in_channels, H, W)`, in either memory
                format. Each pixel holds the space coordinates of a point.

        Returns:
            Images with `out_channels` channels, in the memory format of `x`. They have the dtype of
            `x`, or under autocast the dtype that `torch.nn.Conv2d` would give.
        """
        images = for_product(self._batched(x))
        bias = None if self.bias is None else for_product(self.bias)
        height = (1 + self._patch_norms(images, self.c, 1)).sqrt()
        out = self._convolve(images, for_product(self.weight), bias, self.groups)
        out = out.addcmul(height.to(out.dtype), self.time_weight.to(out.dtype)[:, None, None])
        out = out if follows_autocast(x) else out.to(x.dtype)
        return out if x.ndim == 4 else out[0]
