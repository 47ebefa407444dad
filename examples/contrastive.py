"""Trains a small model in the style of MERU (Desai et al. 2023) on made-up images and captions.

    python examples/contrastive.py

A thing has one value of each attribute. Its image is a noisy mixture of them all, and its caption
names some. The model learns to match the two, and to put each image in the cone of its caption.
"""

import argparse
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hyperbolic import lorentz
from hyperbolic.nn import Curvature

ATTRIBUTES, VALUES, PIXELS = 6, 8, 64
WORDS = ATTRIBUTES * VALUES
BATCH, HELD_OUT = 128, 500
CONE_WEIGHT = 2


class Pairs(NamedTuple):
    captions: Tensor
    images: Tensor


def draw_pairs(count: int, appearances: Tensor) -> Pairs:
    """Draw random pairs. `appearances` (WORDS, PIXELS) holds what each value adds to an image."""
    things = nn.functional.one_hot(torch.randint(VALUES, (count, ATTRIBUTES)), VALUES).float()
    is_named = torch.rand(count, ATTRIBUTES, 1) < 0.8
    images = things.flatten(1) @ appearances + 0.5 * torch.randn(count, PIXELS)
    return Pairs((things * is_named).flatten(1), images / math.sqrt(PIXELS))


class Model(nn.Module):
    """Two linear encoders into the hyperboloid, with a learned curvature and temperature."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.text_encoder, self.image_encoder = nn.Linear(WORDS, width), nn.Linear(PIXELS, width)
        self.c = Curvature()
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.3)))

    def forward(self, pairs: Pairs) -> Pairs:
        tangents = self.text_encoder(pairs.captions), self.image_encoder(pairs.images)
        return Pairs(*(lorentz.expmap0(tangent, c=self.c) for tangent in tangents))

    def loss(self, pairs: Pairs) -> Tensor:
        captions, images = self(pairs)
        matching = lorentz.cross_entropy(
            captions, images, c=self.c, temperature=self.log_temperature.exp(), symmetric=True
        )
        return matching + CONE_WEIGHT * lorentz.cone_energy(captions, images, c=self.c).mean()


def train(model: Model, appearances: Tensor, steps: int) -> Iterator[float]:
    """Train the model on fresh pairs, and yield each step's loss."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model.loss(draw_pairs(BATCH, appearances))
        loss.backward()
        optimizer.step()
        schedule.step()
        yield loss.item()


@torch.no_grad()
def describe(model: Model, pairs: Pairs) -> str:
    """Say how often captions retrieve their images, and how many images their cones hold."""
    captions, images = model(pairs)
    _, nearest = lorentz.knn(captions, images, 1, c=model.c)
    found = (nearest[:, 0] == torch.arange(len(images))).float().mean()
    matched, other = (
        (lorentz.cone_energy(captions, children, c=model.c) == 0).float().mean()
        for children in (images, images.roll(1, 0))
    )
    return (
        f"{found:.0%} of captions find their image; their cones hold {matched:.0%} of their own "
        f"images and {other:.0%} of others; c {model.c():.3f}, "
        f"temperature {model.log_temperature.exp():.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    if args.width < 1 or args.steps < 0:
        parser.error("--width must be at least 1, and --steps at least 0")
    torch.manual_seed(0)
    appearances, model = torch.randn(WORDS, PIXELS), Model(args.width)
    held_out = draw_pairs(HELD_OUT, appearances)
    print(f"on {HELD_OUT} held-out pairs\nbefore: {describe(model, held_out)}")
    for step, loss in enumerate(train(model, appearances, args.steps), 1):
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.3f}", flush=True)
    print(f"after: {describe(model, held_out)}")


if __name__ == "__main__":
    main()
