// Radial maps, which have the form v -> scale(|v|, c) v, with the derivatives of their scales.
// Throughout, z is sqrt(c) |v|, and zz is its square. glossary.h defines the other symbols.
#pragma once

#include "geometries/ball.h"

namespace hyperbolic {

template <class Real>
struct Radial {
  Real scale;
  Real slope;    // d (scale |v|) / d |v|
  Real d_norm2;  // d scale / d |v|^2
  Real d_c;      // d scale / d c
};

// Completes a `Radial` from its scale and its slope. Every scale here is a function of zz alone, so
// both derivatives follow from slope - scale. Where that difference cancels, `use_series` is set,
// and `series` is the derivative of the scale in zz.
template <class Real, class Mask>
HYPERBOLIC_INLINE Radial<Real> radial(Real scale, Real slope, Mask use_series, Real series,
                                      Real length, Real c) {
  const Real bend = Real(0.5) * (slope - scale);
  return {scale, slope, select(use_series, c * series, bend / (length * length)),
          select(use_series, length * length * series, bend / c)};
}

// The exponential map at the origin has the scale tanh(z) / z. Here tanh(z) is capped at `clip`.
template <class Real>
HYPERBOLIC_INLINE Radial<Real> exp_scale(Real length, const Ball<Real>& ball, Real clip) {
  const Real z = ball.root_c * length, zz = z * z;
  const Decay<Real> e = decay(2 * z);
  const Real half_sum = 1 / (1 + e.left), tanh = e.lost * half_sum;
  const auto clipped = tanh > clip;
  const Real scale = select(z < Real(1e-9), Real(1), select(clipped, clip, tanh) / z);
  const Real slope = select(clipped, Real(0), 4 * e.left * half_sum * half_sum);
  const Real series = polynomial(zz, -1. / 3, 4. / 15, -17. / 105, 248. / 2835);
  return radial(scale, slope, zz < Real(1e-3) && !clipped, series, length, ball.c);
}

// The logarithmic map at the origin has the scale artanh(z) / z. It is computed as asinh(z /
// sqrt(margin)) / z, which also holds for a floored margin.
template <class Real>
HYPERBOLIC_INLINE Radial<Real> log_scale(Real length, Real norm2, const Ball<Real>& ball) {
  const Margin<Real> margin = ball.margin(norm2);
  const auto is_floored = margin.slope == 0;
  const Real z = ball.root_c * length, zz = z * z, a = 1 / margin.value;
  const Real root = select(is_floored, z, Real(1));  // the root of margin + zz
  const Real scale = select(z < Real(1e-9), Real(1), log_1p(2 * z * (root + z) * a) / (2 * z));
  const Real series = polynomial(zz, 1. / 3, 2. / 5, 3. / 7, 4. / 9, 5. / 11);
  const Real slope = 1 / select(is_floored, z + 0 * a, margin.value);
  return radial(scale, slope, zz < Real(1e-3), series, length, ball.c);
}

// This map shortens v until z is at most `limit`.
template <class Real>
HYPERBOLIC_INLINE Radial<Real> cap_scale(Real length, const Ball<Real>& ball, Real limit) {
  const Real z = ball.root_c * length;
  const auto within = z <= limit;
  return radial(select(within, Real(1), limit / z), select(within, Real(1), Real(0)), within,
                Real(0), length, ball.c);
}

}  // namespace hyperbolic
