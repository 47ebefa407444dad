// The kernels "rows" and "rows_backward", which serve every row op: a map or a distance that takes
// each point, or each aligned pair of points, alone.
//
// Both take op, geometry, x (R, D), y (R, D) or None, c, eps, floored and min_radius. c may have a
// value for each row. The forward kernel also takes ceiling, and writes out. The backward one reads
// grad, and writes grad_x, grad_y and grad_c. An op with a factor also takes `factor`, which is
// passed as c is, and its backward kernel writes grad_factor.
//
// A row op is one struct in a header of row_ops/, as formulas/row_shapes.h describes, and a line
// HYPERBOLIC_ROW_OP(Struct, "op", "geometry") after it. The build includes those headers at the end
// of cpu/ops/rows.cpp and of cuda/ops/rows.cu, each of which defines that macro.
#pragma once

#include "formulas/row_shapes.h"

namespace hyperbolic {

struct RowProblem {
  Array x, y, out;                // (1, rows, width); a number is a row of width 1
  Array grad, grad_x, grad_y;     // shaped as out, x and y; a backward pass has grad, and no out
  double* grad_c = nullptr;       // (rows), if it is wanted
  double* grad_factor = nullptr;  // the same
  Scalar factor{};
  Space space{};

  // The pointer is null. Its type is the op, whose `RowFormula` says what it takes and gives.
  template <class Traits>
  RowProblem(Arguments& arguments, const Traits*, bool is_forward) {
    x = arguments.points("x", {1, kAny, kAny});
    y = arguments.dense("y", {1, rows(), Traits::kFormsS ? x.size[2] : kAny}, x.dtype, kOptional);
    require(y.given == Traits::kTakesY, "y", "does not fit the op");
    space.read(arguments, rows());
    space.read_eps(arguments);
    space.is_floored = arguments.number("floored");
    space.min_radius = arguments.number("min_radius");
    if constexpr (Traits::kTakesFactor) factor = arguments.scalar("factor", rows());
    space.ceiling = is_forward ? arguments.number("ceiling") : 1;
    const Sizes result{1, rows(), Traits::kGivesNumber ? 1 : (Traits::kGivesY ? y : x).size[2]};
    if (is_forward) {
      out = arguments.dense("out", result, x.dtype);
    } else {
      grad = arguments.dense("grad", result, x.dtype);
      grad_x = arguments.like("grad_x", x);
      grad_y = arguments.like("grad_y", y);
      grad_c = arguments.vector<double>("grad_c", rows(), kOptional);
      if constexpr (Traits::kTakesFactor)
        grad_factor = arguments.vector<double>("grad_factor", rows(), kOptional);
    }
  }

  HYPERBOLIC_INLINE int64_t rows() const { return x.size[1]; }
};

}  // namespace hyperbolic
