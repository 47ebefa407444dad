// What a geometry tells the pair kernels. glossary.h defines the symbols.
//
// The kernels know one formula: the distance as a function of c and t = |p_x - p_y|^2 a_x a_y. A
// geometry is a class that fits its points to that formula, with these members:
//
//   prepare(norm2)        gives a point's p and a, before the pairs.
//   to_p(to_ball, x)      gives a coordinate of p.
//   point_gradient(...)   takes the gradients of p and log a back to x and c, after the pairs.
//   exact(points, ...)    computes an exact pair from the caller's points, in float64.
//   kMapsToBall           is true if p differs from x.
//
// An exact pair has a `value`, a `root_t` and a `gradient`. That gradient has the parts `c` and
// `log_a`, and its function `at` gives the coordinates for both points. With `kMapsToBall` those
// are the gradient of x itself. The kernels then sum them apart from the gradient of p, whose
// rounding could outweigh them.
#pragma once

#include "formulas/pairs.h"

namespace hyperbolic {

struct PreparedPoint {
  double to_ball;  // p is x times this factor.
  double a;
  double gap_floor;  // A pair is fast only if its gap2 reaches the sum of its two gap floors.
  bool is_fast;      // If this is false, all of the point's pairs are exact.
};

// The gradient of x is of_grad_p * grad_p + of_x * x.
struct PointGradient {
  double of_grad_p, of_x;
  double grad_c;  // what the point's p and a add to the gradient of c
};

// Some coordinates of an exact pair's gradient, for each of its two points.
template <class Coordinates>
struct OfBoth {
  Coordinates x, y;
};

// Returns the length, at any scale, of the vector whose coordinates are `of(x, y)`. `points` is a
// `TwoRows`, which can sum any function of two points' coordinates.
template <class Points, class Function>
HYPERBOLIC_INLINE double length_over(const Points& points, Function of) {
  const double norm2 = points.sum([&](auto x, auto y) { return of(x, y) * of(x, y); });
  const auto element = [&](int64_t at) { return of(double(points.x[at]), double(points.y[at])); };
  return length_of(norm2, points.width, element);
}

}  // namespace hyperbolic
