"""Trains one small residual network in three geometries, on scikit-learn's handwritten digits.

    python examples/resnet.py

The networks have the same shape, optimiser and batches. A `Geometry` lists all that differs.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import hyperbolic
from hyperbolic import lorentz
from hyperbolic.nn import BatchNorm, HyperplaneClassifier, LorentzConv2d, PoincareConv2d

WIDTH, BLOCKS, CLASSES = 128, 2, 10
BATCH, LEARNING_RATE = 128, 1e-2


class Geometry(NamedTuple):
    embed: Callable[[Tensor], Tensor]  # turns the pixels' brightness into points
    convolution: Callable[..., nn.Module]
    norm: Callable[[int], nn.Module]
    add: Callable[[Tensor, Tensor], Tensor]  # the residual connection
    pool: Callable[[Tensor], Tensor]  # from (batch, pixels, WIDTH) to (batch, WIDTH)
    classifier: Callable[[int, int], nn.Module]
    # A hyperbolic norm gives a whole point the length 1, where torch's gives that to each of its
    # coordinates. So distances are multiplied by about sqrt(WIDTH), for logits of the same size.
    logit_scale: float = WIDTH**0.5


GEOMETRIES = {
    "euclidean": Geometry(
        embed=nn.Identity(),
        convolution=nn.Conv2d,
        norm=nn.BatchNorm2d,
        add=torch.add,
        pool=partial(torch.mean, dim=1),
        classifier=nn.Linear,
        logit_scale=1,
    ),
    "ball": Geometry(
        embed=partial(hyperbolic.expmap0, dim=1),
        convolution=PoincareConv2d,
        norm=partial(BatchNorm, space="ball", dim=1),
        add=partial(hyperbolic.mobius_add, dim=1),
        pool=hyperbolic.midpoint,
        classifier=partial(HyperplaneClassifier, space="ball"),
    ),
    "lorentz": Geometry(
        embed=nn.Identity(),  # Any vector is the space coordinates of a point.
        convolution=LorentzConv2d,
        norm=partial(BatchNorm, space="lorentz", dim=1),
        add=partial(lorentz.residual, dim=1),
        pool=lorentz.midpoint,
        classifier=partial(HyperplaneClassifier, space="lorentz"),
    ),
}


class ResNet(nn.Module):
    """A ReLU only shortens a vector, so it serves in the ball as well as on the hyperboloid."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()

        def layer(channels: int, stride: int = 1) -> nn.Module:
            convolution = geometry.convolution(channels, WIDTH, 3, stride, padding=1, bias=False)
            return nn.Sequential(convolution, geometry.norm(WIDTH))

        self.geometry, self.stem = geometry, layer(1, stride=2)
        self.blocks = nn.ModuleList(
            nn.Sequential(layer(WIDTH), nn.ReLU(), layer(WIDTH)) for _ in range(BLOCKS)
        )
        self.classifier = geometry.classifier(WIDTH, CLASSES)
        self.to(memory_format=torch.channels_last)  # This is the faster format in every geometry.

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(self.geometry.embed(images)).relu()
        for block in self.blocks:
            x = self.geometry.add(x, block(x)).relu()
        return self.geometry.logit_scale * self.classifier(self.geometry.pool(x.flatten(2).mT))


def digits() -> list[Tensor]:
    """Return the training images, the test images, and then the labels of both."""
    data = load_digits()
    images = torch.tensor(data.images[:, None] / 16, dtype=torch.float32)
    images = images.to(memory_format=torch.channels_last)
    return train_test_split(
        images, torch.tensor(data.target), test_size=0.3, random_state=0, stratify=data.target
    )


def train(model: nn.Module, images: Tensor, labels: Tensor, epochs: int, seed: int) -> float:
    """Train the model, and return the mean time of a step, in seconds."""
    order, steps = torch.Generator().manual_seed(seed), len(images) // BATCH
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, epochs * steps)
    start = time.perf_counter()
    for _ in range(epochs):
        for batch in torch.randperm(len(images), generator=order).split(BATCH)[:steps]:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return (time.perf_counter() - start) / (epochs * steps)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    images, test_images, labels, test_labels = digits()
    for name, geometry in GEOMETRIES.items():
        torch.manual_seed(options.seed)
        model = ResNet(geometry)
        seconds = train(model, images, labels, options.epochs, options.seed)
        with torch.no_grad():
            accuracy = (model.eval()(test_images).argmax(-1) == test_labels).float().mean()
        print(f"{name}: {accuracy:.1%} of the test digits right, {1e3 * seconds:.1f} ms a step")


if __name__ == "__main__":
    main()
