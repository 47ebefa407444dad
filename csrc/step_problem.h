// What an optimiser's kernel is asked to do. It changes the points and their state in place.
#pragma once

#include "formulas/steps.h"
#include "problems.h"

namespace hyperbolic {

struct StepProblem {
  Space space;
  StepRule rule;
  bool follows_geodesic;    // on the ball
  Array x, momentum;        // (1, points, width); SGD may have no momentum
  Array variance;           // Adam: (1, points, any width), alike throughout a row
  Array grad;               // (1, rows, width)
  const int64_t* point_of;  // (rows), all different; or null, with a row for each point
  Array x_time, grad_time, momentum_time;  // of width 1; each may be left out

  HYPERBOLIC_INLINE int64_t rows() const { return grad.size[1]; }
  HYPERBOLIC_INLINE int64_t width() const { return x.size[2]; }

  HYPERBOLIC_INLINE int64_t point(int64_t row) const {
    return point_of ? clamp(point_of[row], 0, x.size[1] - 1) : row;
  }

  // T is the arrays' type.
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
