"""The hyperboloid's textbook formulas, as in exact.py. Points and vectors are space coordinates."""

from tests.ops.exact import dot, mobius_add, mp, norm, scaled


def _height(x, c):
    return mp.sqrt(1 + c * dot(x, x))


def _over_argument(f, z):
    return mp.re(f(z) / z) if z else 1


def _plus(x, y):
    return [a + b for a, b in zip(x, y, strict=True)]


def dist(x, y, c):
    """From the chord, whose time part is written so that c = 0 divides nothing."""
    gap = _plus(x, scaled(-1, y))
    climb = (dot(x, x) - dot(y, y)) / (_height(x, c) + _height(y, c))
    chord = mp.sqrt(dot(gap, gap) - c * climb**2)
    return [chord * _over_argument(mp.asinh, mp.sqrt(c) * chord / 2)]


def dist0(x, c):
    return [norm(logmap0(x, c))]


def expmap0(u, c):
    return scaled(_over_argument(mp.sinh, mp.sqrt(c) * norm(u)), u)


def logmap0(x, c):
    return scaled(_over_argument(mp.asinh, mp.sqrt(c) * norm(x)), x)


def expmap(x, u, c):
    z = mp.sqrt(c * (dot(u, u) - c * (dot(x, u) / _height(x, c)) ** 2))
    return _plus(scaled(mp.re(mp.cosh(z)), x), scaled(_over_argument(mp.sinh, z), u))


def logmap(x, y, c):
    z = mp.sqrt(c) * dist(x, y, c)[0]
    return scaled(1 / _over_argument(mp.sinh, z), _plus(y, scaled(-mp.re(mp.cosh(z)), x)))


def gyroadd(x, y, c):
    """Through the ball, so that it shares nothing with the library's boost."""
    return from_ball(mobius_add(to_ball(x, c), to_ball(y, c), c), c)


def midpoint(points, weights, c):
    total = [dot(weights, coordinates) for coordinates in zip(*points, strict=True)]
    height = dot(weights, [_height(x, c) for x in points])
    return scaled(1 / mp.sqrt(height**2 - c * dot(total, total)), total)


def attention(queries, keys, values, bias, scale, c, score):
    """Each argument before `scale` is a list of rows. So is the result."""

    def weight(q, k, shift):
        (d,) = dist(q, k, c)
        chord = d * _over_argument(mp.sinh, mp.sqrt(c) * d / 2)
        return mp.exp(shift - scale * (d if score == "distance" else chord**2))

    return [
        midpoint(values, [weight(q, *pair) for pair in zip(keys, shifts, strict=True)], c)
        for q, shifts in zip(queries, bias, strict=True)
    ]


def residual(x, y, weight, c):
    return midpoint([x, y], [1, *weight], c)


def to_ball(x, c):
    return scaled(1 / (1 + _height(x, c)), x)


def from_ball(x, c):
    return scaled(2 / (1 - c * dot(x, x)), x)
