// What a geometry tells the pair kernels.
//
// They know one formula: the distance as a function of c and t = |p_x - p_y|^2 a_x a_y. A geometry
// gives each point x its p and a in `before`, and takes their gradients back to x in `after`. Its
// `exact` pair starts from the original points, in float64 and at any scale, and has a `value`, a
// `root_t` and a `gradient`. That has the parts `c` and `log_a`, and `at` gives its coordinates.
//
// Where p is not x, `kStretches` is true. An exact pair's gradient is then that of x itself, and is
// summed apart from that of p, whose rounding could outweigh it.
#pragma once

#include "formulas/pairs.h"

namespace hyperbolic {

struct Prepared {
  double stretch;  // p = stretch x
  double a;
  double floor;  // a pair is fast only if its |p_x - p_y|^2 reaches the sum of its two floors
  bool is_fast;  // if not, all its pairs are exact
};

// The gradient of x is of_grad_p grad_p + of_x x.
struct Joined {
  double of_grad_p, of_x;
  double grad_c;  // through p and a
};

// Coordinates of an exact pair's gradient.
template <class Coordinates>
struct OfBoth {
  Coordinates x, y;
};

}  // namespace hyperbolic
