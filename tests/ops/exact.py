"""The textbook formulas in many-digit arithmetic, sharing nothing with the library."""

import mpmath
import torch

mp = mpmath.mp.clone()
mp.dps = 150


def dot(x, y):
    return mp.fdot(x, y)


def norm(x):
    return mp.sqrt(dot(x, x))


def scaled(k, x):
    return [k * v for v in x]


def clip(x, c, eps):
    radius = mp.re(mp.sqrt(c)) * norm(x)
    return scaled((1 - mp.mpf(eps)) / radius, x) if radius > 1 - mp.mpf(eps) and eps else x


def mobius_add(x, y, c):
    xx, xy, yy = dot(x, x), dot(x, y), dot(y, y)
    denominator = 1 + 2 * c * xy + c * c * xx * yy
    of_x, of_y = 1 + 2 * c * xy + c * yy, 1 - c * xx
    return [(of_x * a + of_y * b) / denominator for a, b in zip(x, y, strict=True)]


def _radial(f, x, c):
    z = mp.sqrt(c) * norm(x)
    return scaled(mp.re(f(z) / z), x) if z else x


def expmap0(u, c):
    return _radial(mp.tanh, u, c)


def logmap0(x, c):
    return _radial(mp.atanh, x, c)


def expmap(x, u, c):
    return mobius_add(x, expmap0(scaled(1 / (1 - c * dot(x, x)), u), c), c)


def logmap(x, y, c):
    return scaled(1 - c * dot(x, x), logmap0(mobius_add(scaled(-1, x), y, c), c))


def dist0(x, c):
    return [2 * norm(logmap0(x, c))]


def dist(x, y, c):
    return dist0(mobius_add(scaled(-1, x), y, c), c)


def mobius_matvec(m, x, c):
    u = logmap0(x, c)
    return expmap0([dot(m[at : at + len(x)], u) for at in range(0, len(m), len(x))], c)


def evaluate(function, tensors, grad):
    """The value and, by central differences, each tensor's gradient. The last tensor is c."""
    values = [[mp.mpf(v) for v in tensor.flatten().tolist()] for tensor in tensors]
    weights, step = grad.flatten().tolist(), mp.mpf(10) ** -70

    def at(which=0, index=0, shift=0):
        moved = [list(vector) for vector in values]
        moved[which][index] += shift
        return function(*moved[:-1], moved[-1][0])

    def slope(which, index):
        return (dot(weights, at(which, index, step)) - dot(weights, at(which, index, -step))) / (
            2 * step
        )

    def tensor(numbers, like):
        return torch.tensor([float(mp.re(v)) for v in numbers], dtype=torch.float64).view(
            like.shape
        )

    gradients = [tensor([slope(w, i) for i in range(t.numel())], t) for w, t in enumerate(tensors)]
    return [tensor(at(), grad), *gradients]
