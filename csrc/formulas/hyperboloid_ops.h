// Row ops on the hyperboloid. Of the ball that they are handed, they read only c.
#pragma once

#include "formulas/hyperboloid_pair.h"
#include "formulas/origin_ops.h"

namespace hyperbolic {

// sinh(z) / z, with z = sqrt(c) |v|.
template <class Real>
HYPERBOLIC_INLINE Radial<Real> sinh_scale(Real length, const Ball<Real>& ball) {
  // Beyond this the result overflows anyway, and an infinite scale would make NaN of each 0.
  constexpr double kLongest = 690;
  const Real z = ball.root_c * length, zz = z * z;
  const Decay<Real> e = decay(select(z > kLongest, Real(kLongest), z));
  const Real half_growth = 0.5 / e.left;
  const Real scale = select(z < Real(1e-9), Real(1), e.lost * (1 + e.left) * half_growth / z);
  const Real series = polynomial(zz, 1. / 6, 1. / 60, 1. / 1680, 1. / 90720);
  return radial(scale, half_growth + 0.5 * e.left, zz < Real(1e-3), series, length, ball.c);
}

// asinh(z) / z.
template <class Real>
HYPERBOLIC_INLINE Radial<Real> asinh_scale(Real length, const Ball<Real>& ball) {
  const Real z = ball.root_c * length, zz = z * z;
  const Real cosh = select(z > 0x1p100, z, square_root(1 + zz));
  const Real series = polynomial(zz, -1. / 6, 3. / 20, -15. / 112, 35. / 288, -315. / 2816);
  return radial(asinh_ratio(z, cosh), 1 / cosh, zz < Real(1e-3), series, length, ball.c);
}

template <class Real>
struct LorentzExpmap0 : RadialMap<Real> {
  HYPERBOLIC_INLINE LorentzExpmap0(const Norms<Real>& norms, const Ball<Real>& ball)
      : RadialMap<Real>(sinh_scale(norms.x_length, ball)) {}
};

template <class Real>
struct LorentzLogmap0 : RadialMap<Real> {
  HYPERBOLIC_INLINE LorentzLogmap0(const Norms<Real>& norms, const Ball<Real>& ball)
      : RadialMap<Real>(asinh_scale(norms.x_length, ball)) {}
};

template <class Real>
struct LorentzDist0 : RadialLength<Real> {
  HYPERBOLIC_INLINE LorentzDist0(const Norms<Real>& norms, const Ball<Real>& ball)
      : RadialLength<Real>{norms.x_length, asinh_scale(norms.x_length, ball), 1} {}
};

template <class Real>
struct LorentzDist {
  static constexpr RowShape kShape = RowShape::kCompare;
  Heights<Real> heights;
  Real k;

  HYPERBOLIC_INLINE LorentzDist(const Norms<Real>& norms, const Ball<Real>& ball)
      : heights(ball.c, ball.root_c, norms.xx, norms.yy), k(heights.k) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const MixDots<Real>& dots) const {
    return {0, HyperboloidPair<Real>(heights, dots.s_length, dots.ys).distance()};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const MixDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const auto grad = HyperboloidPair<Real>(heights, dots.s_length, dots.ys).gradient(g.x);
    const Real of_x = grad.lift * grad.of_x, of_y = grad.lift * grad.of_y;
    const Real shift = grad.shift / k;  // x's gradient cannot name y, which is (s - x) / k
    return {{0, -of_x * shift, 0, of_x + of_x * shift}, {0, 0, of_y * grad.shift, of_y}, grad.c};
  }
};

template <class Real>
inline constexpr bool kNeedsExactS<LorentzDist<Real>> = true;

}  // namespace hyperbolic
