// The hyperboloid's exponential and logarithmic maps at the origin, as the radial maps that
// formulas/radial.h describes. The row ops and batch norm share them.
#pragma once

#include "formulas/hyperboloid_pair.h"
#include "formulas/radial.h"

namespace hyperbolic {

// z is sqrt(c) times the length of a step. Beyond this z the point is out of range anyway, and an
// infinite scale would turn each coordinate that is 0 into NaN.
constexpr double kLongestStep = 350;

// Returns the derivative of sinh(z) / z in z^2, for a small z.
template <class Real>
HYPERBOLIC_INLINE Real sinh_bend_series(Real zz) {
  return polynomial(zz, 1. / 6, 1. / 60, 1. / 1680, 1. / 90720);
}

// The exponential map at the origin has the scale sinh(z) / z, with z = sqrt(c) |v|.
template <class Real>
HYPERBOLIC_INLINE Radial<Real> sinh_scale(Real length, const Ball<Real>& ball) {
  const Real z = ball.root_c * length, zz = z * z;
  const Decay<Real> e = decay(select(z > kLongestStep, Real(kLongestStep), z));
  const Real half_growth = 0.5 / e.left;
  const Real scale = select(z < Real(1e-9), Real(1), e.lost * (1 + e.left) * half_growth / z);
  const Real series = sinh_bend_series(zz);
  return radial(scale, half_growth + 0.5 * e.left, zz < Real(1e-3), series, length, ball.c);
}

// The logarithmic map at the origin has the scale asinh(z) / z.
template <class Real>
HYPERBOLIC_INLINE Radial<Real> asinh_scale(Real length, const Ball<Real>& ball) {
  const Real z = ball.root_c * length, zz = z * z;
  const Real cosh = cosh_of(z);
  const Real series = polynomial(zz, -1. / 6, 3. / 20, -15. / 112, 35. / 288, -315. / 2816);
  return radial(asinh_ratio(z, cosh), 1 / cosh, zz < Real(1e-3), series, length, ball.c);
}

}  // namespace hyperbolic
