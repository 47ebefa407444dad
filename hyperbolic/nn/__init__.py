"""Layers on the Poincaré ball and on the hyperboloid.

Each layer takes `c` as a number, or as a `Curvature` that is learned and that layers may share. No
parameter's validity depends on `c`, so learning it never leaves a point outside its ball.

Example:
    >>> import torch
    >>> from hyperbolic import nn
    >>> c = nn.Curvature()
    >>> layers = nn.BallEmbedding(100, 8, c=c), nn.MobiusLinear(8, 4, c=c)
    >>> model = torch.nn.Sequential(*layers, nn.PrototypeClassifier(4, 3, c=c))
    >>> model(torch.tensor([5, 7])).shape
    torch.Size([2, 3])
"""

# Stored pickles look each of these classes up in this module.
from hyperbolic.curvature import Curvature
from hyperbolic.embeddings import BallEmbedding, LorentzEmbedding
from hyperbolic.nn.attention import LorentzAttention
from hyperbolic.nn.cache import KeyValueCache
from hyperbolic.nn.classifiers import HyperplaneClassifier, PrototypeClassifier
from hyperbolic.nn.convolutions import LorentzConv2d, PoincareConv2d
from hyperbolic.nn.linear import LorentzLinear, MobiusLinear, PoincareLinear
from hyperbolic.nn.normalisation import BatchNorm

__all__ = [
    "BallEmbedding",
    "BatchNorm",
    "Curvature",
    "HyperplaneClassifier",
    "KeyValueCache",
    "LorentzAttention",
    "LorentzConv2d",
    "LorentzEmbedding",
    "LorentzLinear",
    "MobiusLinear",
    "PoincareConv2d",
    "PoincareLinear",
    "PrototypeClassifier",
]
