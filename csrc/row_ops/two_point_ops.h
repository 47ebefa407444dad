// The row ops of the ball that take a point x and a second point, or a tangent vector, y.
//
// formulas/row_shapes.h says how a row op is written, and what s and k are. In the comments, (+) is
// Mobius addition, m_x is the margin 1 - c|x|^2, and q is c|s|^2.
#pragma once

#include "formulas/pairs.h"
#include "formulas/row_shapes.h"

namespace hyperbolic {

// The gradients of the three numbers on which a Mobius sum's coefficients depend.
template <class Real>
struct SumGradient {
  Real q, margin_x, margin_z;
};

// Computes x (+) z from s = x + z and the two margins, in a form where no sum cancels:
//
//   x (+) z = (m_x s + q x) / (m_x m_z + q).
//
// c times its squared norm is q / (m_x m_z + q), which decides whether it is clipped. All this
// holds for negative margins too, so here the floor applies to the denominator.
template <class Real>
struct MobiusSum {
  Real margin_x, margin_z, q, denominator, factor;
  decltype(q > q) clipped;

  HYPERBOLIC_INLINE MobiusSum(Real margin_x, Real margin_z, Real ss, const Ball<Real>& ball)
      : margin_x(margin_x),
        margin_z(margin_z),
        q(ball.c * ss),
        denominator(margin_x * margin_z + q) {
    denominator = select(denominator <= 0, ball.floor, denominator);
    clipped = q > ball.clip * ball.clip * denominator;
    factor = select(clipped, ball.clip * inverse_root(q * denominator), 1 / denominator);
  }

  HYPERBOLIC_INLINE Combination<Real> point(Real xx, const SDots<Real>& dots,
                                            const Ball<Real>& ball) const {
    const Real x = factor * q, s = factor * margin_x;
    const Real shrink =
        keep_inside(square_root(x * x * xx + s * (2 * x * dots.xs + s * dots.ss)), ball);
    return {0, x * shrink, 0, s * shrink};
  }

  HYPERBOLIC_INLINE SumGradient<Real> gradient(const GradDots<Real>& g) const {
    const Real along = factor * (margin_x * g.s + q * g.x);
    const Real grad_denominator = -select(clipped, Real(0.5), Real(1)) * along / denominator;
    return {factor * g.x + grad_denominator - select(clipped, Real(0.5) * along / q, Real(0)),
            factor * g.s + grad_denominator * margin_z, grad_denominator * margin_x};
  }
};

// The exponential map is x (+) expmap0(a y), with a = 1 / m_x. The second operand is the step k y,
// and its margin equals the slope of expmap0.
template <class Real>
struct Expmap : RowFormula<RowShape::kCombine> {
  const Ball<Real>& ball;
  Real xx, length;
  Margin<Real> margin;
  Real a;
  Radial<Real> step;
  Real k;

  HYPERBOLIC_INLINE Expmap(const Norms<Real>& norms, const Ball<Real>& ball)
      : ball(ball),
        xx(norms.xx),
        length(norms.y_length),
        margin(norms.x_margin, ball.floor),
        a(1 / margin.value),
        step(exp_scale(a * length, ball, Real(INFINITY))),
        k(a * step.scale) {
    // A long step may nearly cancel x, so its length is computed with the fewest roundings.
    const Real zz = ball.c * norms.yy;
    k = select(step.slope < 0.5 && zz < 0x1p900, square_root((1 - step.slope) / zz), k);
  }

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    return MobiusSum<Real>(margin.signed_value, step.slope, dots.ss, ball).point(xx, dots, ball);
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const MobiusSum<Real> sum(margin.signed_value, step.slope, dots.ss, ball);
    const auto grad = sum.gradient(g);
    // The gradient of s is of_g g + of_s s.
    const Real of_g = sum.factor * sum.margin_x, of_s = 2 * ball.c * grad.q;
    const Real grad_k = of_g * g.y + of_s * dots.ys;
    // The step's margin is sech^2 of z = sqrt(c) a |y|.
    const Real grad_zz = -grad.margin_z * step.slope * step.scale;
    const Real grad_a = grad_k * step.slope + 2 * grad_zz * ball.c * a * length * length;
    const Real grad_margin = grad.margin_x - grad_a * a * a * margin.slope;
    const Real grad_yy = (grad_k * step.d_norm2 * a + grad_zz * ball.c) * a * a;
    return {{of_g + sum.factor * sum.q, -2 * ball.c * grad_margin, 0, of_s},
            {k * of_g, 0, 2 * grad_yy, k * of_s},
            grad.q * dots.ss + (grad_k * step.d_c + grad_zz * a * length * length) * a -
                grad_margin * xx};
  }
};

// The base of the ops on two points, whose k is 1 or -1. `of_x` and `of_y` are their margins.
template <class Real, RowShape kShape>
struct TwoPoints : RowFormula<kShape> {
  static constexpr bool kHasFixedK = true;
  const Ball<Real>& ball;
  Real xx, yy;
  Margin<Real> of_x, of_y;
  Real k;

  HYPERBOLIC_INLINE TwoPoints(const Norms<Real>& norms, const Ball<Real>& ball, Real k)
      : ball(ball),
        xx(norms.xx),
        yy(norms.yy),
        of_x(ball.margin(xx)),
        of_y(ball.margin(yy)),
        k(k) {}

  // Assembles the gradients from those of q and of the margins. `x` and `s` are the result's
  // coefficients of those two vectors.
  HYPERBOLIC_INLINE RowGradients<Real> gradients(const SumGradient<Real>& grad, Real x, Real s,
                                                 Real ss) const {
    const Real along_s = 2 * ball.c * grad.q;
    return {{s + x, -2 * ball.c * grad.margin_x, 0, along_s},
            {k * s, 0, -2 * ball.c * grad.margin_z, k * along_s},
            grad.q * ss - grad.margin_x * xx - grad.margin_z * yy};
  }
};

template <class Real>
struct MobiusAdd : TwoPoints<Real, RowShape::kCombine> {
  HYPERBOLIC_INLINE MobiusAdd(const Norms<Real>& norms, const Ball<Real>& ball)
      : MobiusAdd::TwoPoints(norms, ball, 1) {}

  HYPERBOLIC_INLINE MobiusSum<Real> sum(const SDots<Real>& dots) const {
    return {this->of_x.signed_value, this->of_y.signed_value, dots.ss, this->ball};
  }

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    return sum(dots).point(this->xx, dots, this->ball);
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const MobiusSum<Real> total = sum(dots);
    return this->gradients(total.gradient(g), total.factor * total.q, total.factor * total.margin_x,
                           dots.ss);
  }
};

// With s = x - y and u = q / (m_x m_y), the logarithmic map is
//
//   -(m_x s + q x) h(u) / m_y,   where h(u) = asinh(sqrt(u)) / sqrt(u (1 + u)).
template <class Real>
struct Logmap : TwoPoints<Real, RowShape::kCombine> {
  HYPERBOLIC_INLINE Logmap(const Norms<Real>& norms, const Ball<Real>& ball)
      : Logmap::TwoPoints(norms, ball, -1) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    const Real m_x = this->of_x.value, m_y = this->of_y.value, q = this->ball.c * dots.ss;
    const Distance<Real> unit(1, Curvature<Real>(q / (m_x * m_y)));
    const Real factor = -0.5 * unit.d * unit.slope / m_y;
    return {0, factor * q, 0, factor * m_x};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const Real m_x = this->of_x.value, m_y = this->of_y.value, q = this->ball.c * dots.ss;
    const Curvature<Real> u(q / (m_x * m_y));
    const Distance<Real> unit(1, u);
    const Real h = 0.5 * unit.d * unit.slope;
    const Real h_slope = 0.5 * unit.slope * (unit.slope_in_c(u) - h * unit.slope);
    const Real factor = -h / m_y, along = m_x * g.s + q * g.x, grad_u = -along * h_slope / m_y;
    const SumGradient<Real> grad{factor * g.x + grad_u / (m_x * m_y),
                                 this->of_x.slope * (factor * g.s - grad_u * u.c / m_x),
                                 this->of_y.slope * -(factor * along + grad_u * u.c) / m_y};
    return this->gradients(grad, factor * q, factor * m_x, dots.ss);
  }
};

// The distance is that of an exact pair whose gap is the length of s = x - y.
template <class Real>
struct Dist : TwoPoints<Real, RowShape::kCompare> {
  HYPERBOLIC_INLINE Dist(const Norms<Real>& norms, const Ball<Real>& ball)
      : Dist::TwoPoints(norms, ball, -1) {}

  HYPERBOLIC_INLINE ExactPair<Real> pair(const SDots<Real>& dots) const {
    return {this->ball.c, dots.s_length, inverse_root(this->of_x.value * this->of_y.value)};
  }

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>& dots) const {
    return {0, pair(dots).value(false)};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const ExactPair<Real> exact = pair(dots);
    const auto grad = exact.gradient(g.x, false);
    const Real along = exact.along(grad, Real(1));
    // These are the gradients of c|x|^2 and of c|y|^2.
    const Real of_x = grad.log_a * this->of_x.log_a_slope();
    const Real of_y = grad.log_a * this->of_y.log_a_slope();
    return {{0, 2 * this->ball.c * of_x, 0, along},
            {0, 0, 2 * this->ball.c * of_y, -along},
            grad.c + of_x * this->xx + of_y * this->yy};
  }
};

HYPERBOLIC_ROW_OP(Expmap, "expmap", "ball");
HYPERBOLIC_ROW_OP(MobiusAdd, "mobius_add", "ball");
HYPERBOLIC_ROW_OP(Logmap, "logmap", "ball");
HYPERBOLIC_ROW_OP(Dist, "dist", "ball");

}  // namespace hyperbolic
