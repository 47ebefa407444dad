// The kernels "poincare_output" and "poincare_output_backward": the last step of the Poincare
// layers. formulas/poincare_output.h has its formulas, and defines the symbols.
//
// Both take the product x (items, outputs, positions) as layouts/channels.h describes, zz (points),
// weight_norm2 (outputs), bias (outputs) or None, one c, and tangent. The forward kernel also takes
// ceiling, and writes out. The backward one reads grad, and writes grad_x, grad_zz and sums.
//
// Both also take splits, the number of parts into which the points are cut (split-K). `sums` is
// (splits, 3, outputs), with each part's share of the gradients of weight_norm2, bias and c. The
// last is right only with needs_c.
#pragma once

#include "formulas/poincare_output.h"
#include "layouts/channels.h"

namespace hyperbolic {

struct PoincareOutput : Channels {
  Array x, out, grad, grad_x, sums;
  const double *zz, *weight_norm2, *bias;
  double* grad_zz = nullptr;
  int64_t splits;
  bool is_tangent, needs_c = false;
  Space space{};

  PoincareOutput(Arguments& arguments, bool is_forward) : Channels(arguments) {
    x = read(arguments, "x");
    zz = arguments.vector<const double>("zz", points());
    weight_norm2 = arguments.vector<const double>("weight_norm2", width);
    bias = arguments.vector<const double>("bias", width, kOptional);
    is_tangent = arguments.number("tangent");
    space.given_c = arguments.scalar("c");
    splits = arguments.number("splits");
    require(splits > 0, "splits", "must be positive");
    if (is_forward) {
      space.ceiling = arguments.number("ceiling");
      out = read(arguments, "out");
    } else {
      grad = read(arguments, "grad");
      grad_x = read(arguments, "grad_x");
      grad_zz = arguments.vector<double>("grad_zz", points());
      sums = arguments.dense("sums", {splits, 3, width}, Dtype::kFloat64);
      needs_c = arguments.number("needs_c");
    }
  }
};

}  // namespace hyperbolic
