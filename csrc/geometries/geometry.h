// What a geometry tells the pair kernels.
//
// They know one formula: the distance as a function of c and t = |p_x - p_y|^2 a_x a_y. A geometry
// gives each point x its p and a in `before`, and takes their gradients back to x in `after`. Its
// `Exact` pair finds t from the original points, in float64 and at any scale.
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

}  // namespace hyperbolic
