// The row ops of the hyperboloid, on space coordinates. They read only c from the `Ball` that every
// row op is given.
//
// formulas/row_shapes.h says how a row op is written, and what s and k are.
// formulas/hyperboloid_pair.h explains the heights g, the number S and the true s.
#pragma once

#include "formulas/hyperboloid_radial.h"
#include "formulas/ray.h"

namespace hyperbolic {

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
      : RadialLength<Real>{{}, norms.x_length, asinh_scale(norms.x_length, ball), 1} {}
};

template <class Real>
struct LorentzDist : RowFormula<RowShape::kCompare> {
  static constexpr bool kNeedsExactS = true, kMayExpandLargeS = true;
  Heights<Real> heights;
  Real k;

  HYPERBOLIC_INLINE LorentzDist(const Norms<Real>& norms, const Ball<Real>& ball)
      : heights(ball.c, ball.root_c, norms.xx, norms.yy), k(heights.k) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    return {0, HyperboloidPair<Real>(heights, dots.s_length, dots.ys).distance()};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const auto grad = HyperboloidPair<Real>(heights, dots.s_length, dots.ys).gradient(g.x);
    const Real of_x = grad.lift * grad.of_x, of_y = grad.lift * grad.of_y;
    // The gradient of x has no term in y, so y is written as (s - x) / k.
    const Real shift = grad.shift / k;
    return {{0, -of_x * shift, 0, of_x + of_x * shift}, {0, 0, of_y * grad.shift, of_y}, grad.c};
  }
};

// The logarithmic map is f (y - cosh x), where cosh is that of d sqrt(c), and f = asinh(z) / z for
// z = sqrt(c) S. `toward` gives the bracket in terms of the true s, where nothing cancels:
//
//   y - cosh x = -(g_y / g_x) (s + c (x . s) x).
template <class Real>
struct LorentzLogmap : RowFormula<RowShape::kCombine> {
  static constexpr bool kNeedsExactS = true;
  Heights<Real> heights;
  Real k;

  HYPERBOLIC_INLINE LorentzLogmap(const Norms<Real>& norms, const Ball<Real>& ball)
      : heights(ball.c, ball.root_c, norms.xx, norms.yy), k(heights.k) {}

  HYPERBOLIC_INLINE Combination<Real> toward(const HyperboloidPair<Real>& pair) const {
    const Real shift = pair.shift() / k;
    return {0, (heights.c * (pair.ss() - k * pair.ys()) - shift) / k, 0, (1 + shift) / k};
  }

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    const HyperboloidPair<Real> pair(heights, dots.s_length, dots.ys);
    const Combination<Real> v = toward(pair);
    const Real f = asinh_ratio(pair.sinh(), pair.cosh());
    return {0, f * v.x, 0, f * v.s};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const HyperboloidPair<Real> pair(heights, dots.s_length, dots.ys);
    const Combination<Real> v = toward(pair);
    const Real z = pair.sinh(), f = asinh_ratio(z, pair.cosh()), shift = pair.shift() / k;
    const Real series = polynomial(z * z, -1. / 3, 2. / 15, -8. / 105, 16. / 315, -128. / 3465);
    // f_slope is the derivative of f in the cosh.
    const Real f_slope = select(z < 1. / 16, series, (1 - f * pair.cosh()) / z / z);
    const Real grad_cosh = (v.x * g.x + v.s * g.s) * f_slope - f * g.x;
    const Real of_y = -heights.c * grad_cosh, of_x = of_y / k;
    return {{-f * pair.cosh(), -of_x * shift, 0, of_x * (1 + shift)},
            {f, 0, of_y * pair.shift(), of_y},
            -0.5 * grad_cosh * pair.ss() / k};
  }
};

// The exponential map is cosh(z) x + sinh(z) / z y, where z is sqrt(c) times the hyperbolic length
// of the step y at x.
//
// Far from the origin, a radial step has coordinates g times its length, beside which its sideways
// part is small. There y is split into its parts along the ray and across it (formulas/ray.h).
// Elsewhere s is just x + y.
template <class Real>
struct LorentzExpmap : RowFormula<RowShape::kCombine> {
  static constexpr bool kNeedsExactS = true;
  const Ball<Real>& ball;
  Norms<Real> norms;
  Real height2;
  decltype(height2 > height2) is_far;
  Real k;

  HYPERBOLIC_INLINE LorentzExpmap(const Norms<Real>& norms, const Ball<Real>& ball)
      : ball(ball),
        norms(norms),
        height2(1 + ball.c * norms.xx),
        is_far(height2 > 2 && ball.c * norms.yy > 1),
        k(select(is_far, ray_k(norms), Real(1))) {}

  // The squared hyperbolic length of the step is yy - lean xy.
  HYPERBOLIC_INLINE Real lean() const { return ball.c * norms.xy / height2; }

  HYPERBOLIC_INLINE Real step_length(const RayParts<Real>& y) const {
    const Real squared = select(is_far, y.across * y.across + y.along * (y.along / height2),
                                norms.yy - lean() * norms.xy);
    return square_root(select(squared < 0, Real(0), squared));
  }

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    const RayParts<Real> y(norms, dots, k);
    const Real step = step_length(y), length = norms.x_length, height = square_root(height2);
    const Radial<Real> map = sinh_scale(step, ball);
    // On a long step inward the two terms cancel. With r for the radius of x, what is left along
    // its ray is sinh(r - z) + (1 - cos(angle)) cosh(r) sinh(z).
    const Real z = minimum(ball.root_c * step, Real(kLongestStep)), sinh_r = ball.root_c * length;
    const Real left = sinh_r * asinh_ratio(sinh_r, height) - z;
    const Decay<Real> e = decay(select(left < 0, -left, left));
    const Real inward = sign(left) * e.lost * (1 + e.left) / (2 * e.left * ball.root_c) +
                        y.across * y.across / (step - y.along / height) * height * map.scale;
    const Real ahead =
        select(y.along < 0 && z > 1, inward, map.slope * length + map.scale * y.along);
    return {0, select(is_far, ahead / length + map.scale * y.of_x, map.slope - map.scale), 0,
            map.scale * y.of_s};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const RayParts<Real> y(norms, dots, k);
    const Real step = step_length(y), zz = ball.c * step * step, radial = y.along / height2;
    const Radial<Real> map = sinh_scale(step, ball);
    const Real bend =
        select(zz < Real(1e-3), sinh_bend_series(zz), 0.5 * (map.slope - map.scale) / zz);
    const Real grad_zz = 0.5 * map.scale * g.x + bend * g.y, of_w = 2 * ball.c * grad_zz;
    // w = y - lean x is half the gradient in y of the step's squared length.
    const Real w_x = select(is_far, y.of_x + radial / norms.x_length, -1 - lean());
    const Real ww = select(is_far, y.across * y.across + radial * radial,
                           step * step - lean() * norms.xy / height2);
    return {{map.slope, -of_w * lean() * w_x, 0, -of_w * lean() * y.of_s},
            {map.scale, 0, -of_w * k * w_x, of_w * select(is_far, y.of_s + w_x, -lean())},
            grad_zz * ww};
  }
};

HYPERBOLIC_ROW_OP(LorentzExpmap0, "expmap0", "lorentz");
HYPERBOLIC_ROW_OP(LorentzLogmap0, "logmap0", "lorentz");
HYPERBOLIC_ROW_OP(LorentzDist0, "dist0", "lorentz");
HYPERBOLIC_ROW_OP(LorentzDist, "dist", "lorentz");
HYPERBOLIC_ROW_OP(LorentzLogmap, "logmap", "lorentz");
HYPERBOLIC_ROW_OP(LorentzExpmap, "expmap", "lorentz");

}  // namespace hyperbolic
