// The two ways to add points of the hyperboloid: the row ops `gyroadd` and `residual`.
//
// formulas/row_shapes.h says how a row op is written, and what s and k are. g_x and g_y are the
// heights of the two points.
#pragma once

#include "formulas/hyperboloid_pair.h"
#include "formulas/ray.h"

namespace hyperbolic {

// Gyro-addition moves y by the translation that takes the origin to x:
//
//   x (+) y = y + (g_y + c x . y / (1 + g_x)) x.
//
// That cancels for y near -x. If x is near the origin, it is enough to write it with s = x + y.
// Farther out, y is split into its parts along the ray through x and across it (formulas/ray.h).
// The part across stays as it is, and the part along becomes along g_x + |x| g_y.
template <class Real>
struct Gyroadd : RowFormula<RowShape::kCombine> {
  static constexpr bool kNeedsExactS = true;
  Norms<Real> norms;
  Heights<Real> g;
  decltype(g.c > g.c) is_far;
  Real k;

  HYPERBOLIC_INLINE Gyroadd(const Norms<Real>& norms, const Ball<Real>& ball)
      : norms(norms),
        g(ball.c, ball.root_c, norms.xx, norms.yy),
        is_far(ball.c * norms.xx > 1),
        k(select(is_far, ray_k(norms), Real(1))) {}

  // Returns the parts of y. One that is negligible beside x has no part across.
  HYPERBOLIC_INLINE RayParts<Real> parts(const SDots<Real>& dots) const {
    RayParts<Real> y(norms, dots, k);
    y.of_x = select(has_direction(norms), y.of_x, Real(0));
    y.of_s = select(has_direction(norms), y.of_s, Real(0));
    return y;
  }

  // Returns the result's part along the ray. Where its two terms have opposite signs, it comes from
  // the difference of their squares, which factors.
  HYPERBOLIC_INLINE Real along(const RayParts<Real>& y, const SDots<Real>& dots) const {
    const Real length = norms.x_length, forth = length * g.of_y, back = -y.along * g.of_x;
    const Real left = (dots.xs / length + length * (k - 1)) / k;  // |x| + along
    const Real per_sum = 1 / (forth + back);
    const Real factored =
        left * ((length - y.along) * per_sum) + g.c * g.xx * per_sum * y.across * y.across;
    return select(y.along < 0, factored, forth - back);
  }

  // Returns g_y - g_x, if s is x + y.
  HYPERBOLIC_INLINE Real climb(const SDots<Real>& dots) const {
    return g.c * (dots.ys - dots.xs) / (g.of_x + g.of_y);
  }

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    const RayParts<Real> y = parts(dots);
    const Real far = y.of_x + along(y, dots) / norms.x_length;
    const Real near = g.c * dots.xs / (1 + g.of_x) + climb(dots);
    return {0, select(is_far, far, near), 0, select(is_far, y.of_s, Real(1))};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& grad) const {
    const RayParts<Real> y = parts(dots);
    const Real ahead = along(y, dots), per_rise = 1 / (1 + g.of_x);
    const Real far_height = cosh_of(g.root_c * hypotenuse(ahead, y.across));
    const Real height = select(is_far, far_height, g.of_x * g.of_y + g.c * norms.xy);
    // A sideways step of x moves the result `drag` times as far.
    const Real drag = (g.of_y + height) * per_rise;

    // Besides the incoming gradient, each gradient has a multiple of x and one of a second vector.
    // That is y's part across for a far x, and otherwise y itself.
    const Real of_x = select(is_far, y.of_x, Real(-1)), of_s = select(is_far, y.of_s, Real(1));
    const Real x_second = g.c * grad.x * per_rise, y_second = g.c * grad.x / g.of_y;
    const Real x_x = select(is_far, grad.x / g.xx * (height / g.of_x - drag),
                            -x_second * g.c * norms.xy * per_rise / g.of_x);
    const Real y_x =
        select(is_far, grad.x / g.xx * (height / g.of_y - 1), x_second) + y_second * of_x;
    const Real in_c = select(is_far, y.across * y.across + y.along * (ahead / g.of_x),
                             dots.ys + norms.xy * climb(dots) / g.of_x);
    // The gradient of y has no term in x, so x is written as s - k y.
    return {{drag, x_x + x_second * of_x, 0, x_second * of_s},
            {1, 0, -k * y_x, y_x + y_second * of_s},
            0.5 * grad.x * (in_c / g.of_y)};
  }
};

// The midpoint of x and y with the weights 1 and w, where w is the row's factor:
//
//   (x + w y) / norm,   norm^2 = (1 + w)^2 + 2 w (cosh - 1).
//
// The cosh is that of d sqrt(c). formulas/hyperboloid_pair.h explains it, and the true s.
template <class Real>
struct Residual : RowFormula<RowShape::kCombine> {
  static constexpr bool kNeedsExactS = true, kTakesFactor = true;
  Heights<Real> heights;
  Real k;
  Real per_total, share;  // The two weights, divided by their sum, are per_total and share.

  HYPERBOLIC_INLINE Residual(const Norms<Real>& norms, const Ball<Real>& ball)
      : heights(ball.c, ball.root_c, norms.xx, norms.yy),
        k(heights.k),
        per_total(select(norms.factor >= 0, 1 / (1 + norms.factor), Real(NAN))),
        share(norms.factor * per_total) {}

  // Returns the inverse of the norm, for the weights that sum to 1.
  HYPERBOLIC_INLINE Real per_norm(const HyperboloidPair<Real>& pair) const {
    return inverse_root(1 +
                        2 * per_total * share * pair.sinh() * (pair.sinh() / (1 + pair.cosh())));
  }

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    const Real scale = per_norm(HyperboloidPair<Real>(heights, dots.s_length, dots.ys));
    return {0, scale * (per_total - share / k), 0, scale * share / k};  // y is (s - x) / k.
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const HyperboloidPair<Real> pair(heights, dots.s_length, dots.ys);
    const Real scale = per_norm(pair), shift = pair.shift() / k;
    // This is minus the gradient of half the squared norm.
    const Real shrinking = (per_total * g.x + share * g.y) * scale * scale * scale;
    const Real grad_cosh = -shrinking * per_total * share;
    const Real of_y = -heights.c * grad_cosh, of_x = of_y / k;
    return {{scale * per_total, -of_x * shift, 0, of_x * (1 + shift)},
            {scale * share, 0, of_y * pair.shift(), of_y},
            -0.5 * grad_cosh * pair.ss() / k,
            per_total * (scale * g.y - shrinking * (share + per_total * pair.cosh()))};
  }
};

HYPERBOLIC_ROW_OP(Gyroadd, "gyroadd", "lorentz");
HYPERBOLIC_ROW_OP(Residual, "residual", "lorentz");

}  // namespace hyperbolic
