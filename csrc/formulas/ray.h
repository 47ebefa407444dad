// A vector y, in its parts along the ray from the origin through x and across that ray.
//
// With k = -|x| / |y|, or its opposite if y points backward, s = x + k y is the difference of two
// directions. It is small exactly where the part across would cancel in the dot products.
#pragma once

#include "formulas/row_shapes.h"

namespace hyperbolic {

// Whether y is more than nothing beside x. If not, it has no part across, and k is 1.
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
  // s is mostly across the ray, unless it is only the rounding of k. Then a smaller sine is noise.
  static constexpr double kLeastSine2 = 0x1p-40;
  Real along, across;
  Real beyond;      // along - |x|, without the rounding of either
  Real of_x, of_s;  // the part across, as a combination

  HYPERBOLIC_INLINE RayParts(const Norms<Real>& norms, const MixDots<Real>& dots, Real k) {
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
