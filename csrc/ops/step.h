// The kernel "step": one step of Riemannian Adam or SGD, which changes the points and their state
// in place. Its arguments are the fields of `Step` and of `StepRule` in kernels/steps.py, and
// formulas/steps.h has its mathematics.
#pragma once

#include "formulas/steps.h"

namespace hyperbolic {

struct StepProblem {
  Space space{};
  StepRule rule;
  bool follows_geodesic;  // Otherwise, a step in the ball is added to the point.
  Array x, momentum;      // (1, points, width); SGD may have no momentum
  Array variance;         // Adam's, (1, points, any width), which is the same throughout a row
  Array grad;             // (1, rows, width)
  // (rows): the point that each row of grad moves, all different. If this is null, all points move.
  const int64_t* point_of;
  Array x_time, grad_time,
      momentum_time;  // optional time coordinates on the hyperboloid, of width 1

  explicit StepProblem(Arguments& arguments) {
    x = arguments.points("x", {1, kAny, kAny});
    const int64_t points = x.size[1];
    grad = arguments.dense("grad", {1, kAny, width()}, x.dtype);
    point_of = arguments.vector<const int64_t>("rows", rows(), kOptional);
    const bool is_sparse = arguments.find("rows")->array.given;
    require(is_sparse ? rows() <= points : rows() == points, "grad", "has the wrong shape");
    momentum = arguments.like("momentum", x);
    variance = arguments.dense("variance", {1, points, kAny}, x.dtype, kOptional);
    require(variance.size[2] > 0, "variance", "has the wrong shape");
    x_time = arguments.dense("x_time", {1, points, 1}, x.dtype, kOptional);
    grad_time = arguments.dense("grad_time", {1, rows(), 1}, x.dtype, kOptional);
    momentum_time = arguments.dense("momentum_time", {1, points, 1}, x.dtype, kOptional);
    space.read(arguments, 1);
    space.read_eps(arguments);
    space.is_floored = true;
    follows_geodesic = arguments.number("follows_geodesic");
    rule = {arguments.number("weight_decay"),    arguments.number("momentum_decay"),
            arguments.number("gradient_weight"), arguments.number("gradient_rate"),
            arguments.number("momentum_rate"),   arguments.number("variance_decay"),
            arguments.number("variance_scale"),  arguments.number("variance_eps")};
  }

  HYPERBOLIC_INLINE int64_t rows() const { return grad.size[1]; }
  HYPERBOLIC_INLINE int64_t width() const { return x.size[2]; }

  // Returns the point that this row of the gradient moves.
  HYPERBOLIC_INLINE int64_t point(int64_t row) const {
    return point_of ? clamp(point_of[row], 0, x.size[1] - 1) : row;
  }

  // Computes a row's step from its dot products, in the call's geometry. T is the arrays' type.
  template <class T, class Real>
  HYPERBOLIC_INLINE Stepped<Real> step(const Ball<Real>& ball, const Frame<Real>& frame,
                                       const RowNumbers<Real>& numbers) const {
    if (space.geometry == GeometryName::kBall)
      return step_at(OnBall<Real>(ball, frame, follows_geodesic), rule, numbers.variance,
                     variance.given);
    constexpr double kRounding = kIsSingle<T> ? 0x1p-19 : 0x1p-48;
    const OnHyperboloid<Real> at(ball, frame, numbers, momentum_time.given, kRounding);
    return step_at(at, rule, numbers.variance, variance.given);
  }
};

}  // namespace hyperbolic
