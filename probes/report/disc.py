"""Draws a sentence's points in the Poincaré disc."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import Tensor

import hyperbolic
from hyperbolic.probes.data.sentences import Sentence
from hyperbolic.probes.report import words
from hyperbolic.probes.report.words import GOLD, MISSED, RIGHT, WRONG
from hyperbolic.probes.store import Array

_LAYOUT_STEPS = 300
# The picture's side is `_INCHES` long, and its axes reach `_EXTENT` radii from the centre.
_INCHES, _EXTENT = 6.4, 1.3
_LINE_INCHES = 0.16


def draw(sentence: Sentence, points: Tensor, c: float) -> Figure:
    """Draw the words' points (n, dim) in the ball of curvature `-c`, with edges as geodesics."""
    gold, found = words.edges(sentence, hyperbolic.cdist(points, c=c, squared=True).numpy())
    flat = flatten(points[: words.MOST_WORDS_SHOWN].double() * math.sqrt(c))
    figure = Figure((_INCHES, _INCHES + 0.3), layout="constrained")
    axes = figure.subplots()
    axes.add_patch(Circle((0, 0), 1, facecolor="#f7f7f7", edgecolor=MISSED))
    for edges, colour in (gold - found, MISSED), (found & gold, RIGHT), (found - gold, WRONG):
        for i, j in sorted(edge for edge in edges if edge[1] < len(flat)):
            line = geodesic(flat[i], flat[j]).T.tolist()
            axes.plot(*line, words.line_style(colour), color=colour, linewidth=1.3)
    axes.plot(*flat.T.tolist(), "o", color=GOLD, markersize=3)
    labels, leader = words.labels(sentence), {"arrowstyle": "-", "linewidth": 0.4, "shrinkA": 0}
    places = _label_positions(labels, flat.numpy())
    for label, point, place in zip(labels, flat.tolist(), places, strict=True):
        axes.annotate(label, point, place, ha="center", va="center", fontsize=8, arrowprops=leader)
    axes.set(xlim=(-_EXTENT, _EXTENT), ylim=(-_EXTENT, _EXTENT), aspect="equal")
    axes.set_axis_off()
    words.add_key(figure, {RIGHT: "edge found", WRONG: "wrong edge", MISSED: "edge missed"})
    return figure


def _label_positions(labels: Sequence[str], points: Array) -> Iterator[tuple[float, float]]:
    """Yield each label's centre: the nearest position where it covers no other label or point."""
    per_inch = 2 * _EXTENT / _INCHES
    centres, half_sizes = points, np.full(points.shape, 0.02 * per_inch)
    turns = np.array(sorted(np.linspace(-math.pi, math.pi, 16, endpoint=False), key=abs))
    gaps, turns = np.array(list(product(np.arange(0.03, 2 * _EXTENT, 0.04), turns))).T
    for label, point in zip(labels, points, strict=True):
        half = np.array([words.inches(label) + 0.08, _LINE_INCHES]) * per_inch / 2
        angles = turns + math.atan2(point[1], point[0])  # The outward direction is tried first.
        places = point + np.stack([np.cos(angles), np.sin(angles)], 1) * (gaps[:, None] + half)
        clashes = (abs(places[:, None] - centres) < half + half_sizes).all(-1).sum(-1)
        place = places[(clashes + len(centres) * (abs(places) + half > _EXTENT).any(-1)).argmin()]
        centres, half_sizes = np.vstack([centres, place]), np.vstack([half_sizes, half])
        yield tuple(place)


def geodesic(x: Tensor, y: Tensor) -> Tensor:
    """Return evenly spaced points on the geodesic from x to y in the unit ball: (24, dim)."""
    steps = torch.linspace(0, 1, 24, dtype=x.dtype)[:, None]
    return hyperbolic.expmap(x, steps * hyperbolic.logmap(x, y), eps=0)


@torch.enable_grad()
def flatten(points: Tensor) -> Tensor:
    """Map points (n, dim) of the unit ball to the disc, with the most central one at the origin.

    Up to two dimensions, this preserves every distance. With more, the distances are fitted by
    least squares, starting from the two leading singular directions in the tangent space.
    """
    distances = hyperbolic.cdist(points)
    centre = distances.square().sum(1).argmin()
    tangents = hyperbolic.logmap0(hyperbolic.mobius_add(-points[centre], points, eps=0))
    plane = tangents @ torch.linalg.svd(tangents).Vh[:2].T
    plane = torch.nn.functional.pad(plane, (0, 2 - plane.shape[1])).requires_grad_()
    if points.shape[1] > 2:
        optimizer = torch.optim.Adam([plane], lr=0.02)
        for _ in range(_LAYOUT_STEPS):
            optimizer.zero_grad()
            (hyperbolic.cdist(hyperbolic.expmap0(plane)) - distances).square().mean().backward()
            optimizer.step()
    flat = hyperbolic.expmap0(plane.detach(), eps=0)
    return hyperbolic.mobius_add(-flat[centre], flat, eps=0)
