// Splits a vector y into its part along the ray from the origin through x, and its part across that
// ray. formulas/row_shapes.h explains s = x + k y.
//
// Here k is -|x| / |y|, or the opposite if y points backward, so s is |x| times the difference of
// two directions. It is small exactly where the part across would cancel in the dot products of x
// and y.
#pragma once

#include "formulas/row_shapes.h"

namespace hyperbolic {

// Returns whether x and y both have a direction, with y not negligible beside x. If not, y has no
// part across, and k is 1.
template <class Real>
HYPERBOLIC_INLINE auto has_direction(const Norms<Real>& norms) {
  return norms.y_length > 0x1p-200 * norms.x_length && norms.x_length > 0;
}

template <class Real>
HYPERBOLIC_INLINE Real ray_k(const Norms<Real>& norms) {
  const Real ratio = norms.x_length / norms.y_length;
  return select(has_direction(norms), select(norms.xy > 0, -ratio, ratio), Real(1));
}

template <class Real>
struct RayParts {
  // s points mostly across the ray, unless it consists only of the rounding of k. So a squared sine
  // between s and the ray that is below this is noise.
  static constexpr double kLeastSine2 = 0x1p-40;
  Real along, across;  // the lengths of the two parts, the first with its sign
  Real beyond;         // along - |x|, without the rounding of either
  Real of_x, of_s;     // The part across is of_x x + of_s s.

  HYPERBOLIC_INLINE RayParts(const Norms<Real>& norms, const SDots<Real>& dots, Real k) {
    const Real length = norms.x_length, per_length = 1 / length;
    const Real s_along = dots.xs * per_length, cosine = s_along / dots.s_length;
    const Real sine2 = select(has_direction(norms), (1 - cosine) * (1 + cosine), Real(0));
    of_s = 1 / k;
    of_x = -s_along * per_length * of_s;
    along = norms.xy * per_length;
    across = dots.s_length * select(k < 0, -of_s, of_s) *
             square_root(select(sine2 > kLeastSine2, sine2, Real(0)));
    beyond = select(k < 0, (s_along - length * (1 + k)) * of_s, along - length);
  }
};

}  // namespace hyperbolic
