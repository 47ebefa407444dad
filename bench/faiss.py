"""Nearest neighbours in FAISS, at c = 1: an exact search for the largest inner product.

On the hyperboloid cosh d = x₀y₀ - x·y, so the nearest point has the largest product once the
query's first coordinate is negated. As in our op, all preparation is part of the call.
"""

import torch
from torch import Tensor


def _on_hyperboloid(x: Tensor, time_sign: int) -> Tensor:
    norm2 = (x * x).sum(-1, keepdim=True)
    return torch.cat([time_sign * (1 + norm2), 2 * x], -1) / (1 - norm2)


def knn(x: Tensor, y: Tensor, k: int) -> Tensor:
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    queries, points = _on_hyperboloid(x, -1).numpy(), _on_hyperboloid(y, 1).numpy()
    products, _ = faiss.knn(queries, points, k, faiss.METRIC_INNER_PRODUCT)  # IndexFlatIP's search
    return torch.from_numpy(-products).clamp_min(1).acosh()
