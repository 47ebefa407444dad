// Row ops. Each is a few dot products, some scalar work in double precision, and a linear
// combination of the rows; the back ends supply the first and the last.
//
// The vectors are the inputs x and y, the incoming gradient g, and s = x + k y for a k that the op
// picks. s is formed element by element: near the boundary, what matters of x + k y is too small
// to survive in the dot products of x and y.
#pragma once

#include "formulas/radial.h"

namespace hyperbolic {

enum class RowShape {
  kMap,      // x -> a multiple of x
  kMeasure,  // x -> a number
  kRescale,  // x, y -> a multiple of y; only the norm of x is used, and the widths may differ
  kCombine,  // x, y -> a combination of x and s
};

// Sets of the vectors.
constexpr int kG = 1, kX = 2, kY = 4, kS = 8;
HYPERBOLIC_INLINE constexpr bool has(int vectors, int any) { return (vectors & any) != 0; }

template <class Op>
struct RowTraits {
  static constexpr bool kMixes = Op::kShape == RowShape::kCombine;
  static constexpr bool kTakesY = kMixes || Op::kShape == RowShape::kRescale;
  static constexpr bool kGivesNumber = Op::kShape == RowShape::kMeasure;
  static constexpr bool kGivesX = kMixes || Op::kShape == RowShape::kMap;
  static constexpr bool kGivesY = Op::kShape == RowShape::kRescale;
  // The vectors that each output is a combination of.
  static constexpr int kOfResult = (kGivesY ? kY : kX) | (kMixes ? kS : 0);
  static constexpr int kOfGradX = (kGivesX ? kG : 0) | kX | (kMixes ? kS : 0);
  static constexpr int kOfGradY = (kGivesNumber ? 0 : kG) | kY | (kMixes ? kS : 0);
};

template <class Real>
struct Norms {
  Real xx, x_length, yy, y_length;
};

// Dot products with s.
template <class Real>
struct MixDots {
  Real ss, xs, ys, s_length;
};

// Dot products with g. Where the result is a number, `x` holds g itself.
template <class Real>
struct GradDots {
  Real x, y, s;
};

// Coefficients of a linear combination. Where the result is a number, `x` holds it.
template <class Real>
struct Combination {
  Real g = 0, x = 0, y = 0, s = 0;

  // For one element, or one vector of them. Only the vectors in the set count.
  template <int kVectors>
  HYPERBOLIC_INLINE Real apply(Real at_g, Real at_x, Real at_y, Real at_s) const {
    Real sum = -0.0;  // the one zero that an addition can drop
    if constexpr (has(kVectors, kG)) sum += g * at_g;
    if constexpr (has(kVectors, kX)) sum += x * at_x;
    if constexpr (has(kVectors, kY)) sum += y * at_y;
    if constexpr (has(kVectors, kS)) sum += s * at_s;
    return sum;
  }
};

template <class Real>
struct RowGradients {
  Combination<Real> x, y;
  Real c;
};

// The factor that keeps a point of this length inside the ball once it is rounded. It mends
// rounding and is no part of the map, so it has no derivative.
template <class Real>
HYPERBOLIC_INLINE Real keep_inside(Real length, const Ball<Real>& ball) {
  const Real radius = ball.root_c * length;
  return select(radius > ball.ceiling, ball.ceiling / radius, Real(1));
}

template <class Real>
struct Expmap0 {
  static constexpr RowShape kShape = RowShape::kMap;
  const Ball<Real>& ball;
  Real length;
  Radial<Real> exp;

  HYPERBOLIC_INLINE Expmap0(const Norms<Real>& norms, const Ball<Real>& ball)
      : ball(ball), length(norms.x_length), exp(exp_scale(length, ball, ball.clip)) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const MixDots<Real>&) const {
    return {0, exp.scale * keep_inside(exp.scale * length, ball)};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const MixDots<Real>&,
                                                const GradDots<Real>& g) const {
    return {{exp.scale, 2 * g.x * exp.d_norm2}, {}, g.x * exp.d_c};
  }
};

template <class Real>
struct Dist0 {
  static constexpr RowShape kShape = RowShape::kMeasure;
  Real length;
  Radial<Real> log;

  HYPERBOLIC_INLINE Dist0(const Norms<Real>& norms, const Ball<Real>& ball)
      : length(norms.x_length), log(log_scale(length, margin_of(ball.c, norms.xx), ball)) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const MixDots<Real>&) const {
    return {0, 2 * length * log.scale};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const MixDots<Real>&,
                                                const GradDots<Real>& g) const {
    const Real along = select(length == 0, Real(0), 2 * g.x * log.slope / length);
    return {{0, along}, {}, 2 * g.x * length * log.d_c};
  }
};

// Turns y = m x into the Mobius product exp0(m log0(x)) = exp0(inner y). For a tangent x, log0
// undoes the exponential map, and only its clip is left.
template <class Real, bool kTangent>
struct MatvecScale {
  static constexpr RowShape kShape = RowShape::kRescale;
  const Ball<Real>& ball;
  Real length;
  Radial<Real> inner, outer;

  HYPERBOLIC_INLINE MatvecScale(const Norms<Real>& norms, const Ball<Real>& ball)
      : ball(ball),
        length(norms.y_length),
        inner(kTangent ? cap_scale(norms.x_length, ball, ball.tangent_clip)
                       : log_scale(norms.x_length, margin_of(ball.c, norms.xx), ball)),
        outer(exp_scale(inner.scale * length, ball, ball.clip)) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const MixDots<Real>&) const {
    const Real scale = inner.scale * outer.scale;
    return {0, 0, scale * keep_inside(scale * length, ball)};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const MixDots<Real>&,
                                                const GradDots<Real>& g) const {
    const Real grad_inner = g.y * outer.slope, grad_outer = g.y * inner.scale;
    return {
        {0, 2 * grad_inner * inner.d_norm2},
        {inner.scale * outer.scale, 0, 2 * grad_outer * outer.d_norm2 * inner.scale * inner.scale},
        grad_inner * inner.d_c + grad_outer * outer.d_c};
  }
};

template <class Real>
using PointMatvec = MatvecScale<Real, false>;
template <class Real>
using TangentMatvec = MatvecScale<Real, true>;

// x (+) z from s = x + z and the two margins, in a form where no sum cancels:
//   (m_x s + q x) / (m_x m_z + q),   q = c|s|^2.
// c times its squared norm is q / (m_x m_z + q), which decides the clip.
template <class Real>
struct MobiusSum {
  Real margin_x, margin_z, q, denominator, factor;
  decltype(q > q) clipped;

  HYPERBOLIC_INLINE MobiusSum(Real margin_x, Real margin_z, Real ss, const Ball<Real>& ball)
      : margin_x(margin_x),
        margin_z(margin_z),
        q(ball.c * ss),
        denominator(margin_x * margin_z + q),
        clipped(q > ball.clip * ball.clip * denominator) {
    factor = select(clipped, ball.clip * inverse_root(q * denominator), 1 / denominator);
  }

  HYPERBOLIC_INLINE Combination<Real> point(Real xx, const MixDots<Real>& dots,
                                            const Ball<Real>& ball) const {
    const Real x = factor * q, s = factor * margin_x;
    const Real shrink =
        keep_inside(square_root(x * x * xx + s * (2 * x * dots.xs + s * dots.ss)), ball);
    return {0, x * shrink, 0, s * shrink};
  }

  struct Gradient {
    Real q, margin_x, margin_z;
  };

  HYPERBOLIC_INLINE Gradient gradient(const GradDots<Real>& g) const {
    const Real along = factor * (margin_x * g.s + q * g.x);
    const Real grad_denominator = -select(clipped, Real(0.5), Real(1)) * along / denominator;
    return {factor * g.x + grad_denominator - select(clipped, Real(0.5) * along / q, Real(0)),
            factor * g.s + grad_denominator * margin_z, grad_denominator * margin_x};
  }
};

// x (+) exp0(a y) with a = 1 / (1 - c|x|^2). The step is k y, and its margin is the slope of tanh.
template <class Real>
struct Expmap {
  static constexpr RowShape kShape = RowShape::kCombine;
  const Ball<Real>& ball;
  Real xx, length, margin, a;
  Radial<Real> step;
  Real k;

  HYPERBOLIC_INLINE Expmap(const Norms<Real>& norms, const Ball<Real>& ball)
      : ball(ball),
        xx(norms.xx),
        length(norms.y_length),
        margin(margin_of(ball.c, xx)),
        a(1 / margin),
        step(exp_scale(a * length, ball, Real(INFINITY))),
        k(a * step.scale) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const MixDots<Real>& dots) const {
    return MobiusSum<Real>(margin, step.slope, dots.ss, ball).point(xx, dots, ball);
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const MixDots<Real>& dots,
                                                const GradDots<Real>& g) const {
    const MobiusSum<Real> sum(margin, step.slope, dots.ss, ball);
    const auto grad = sum.gradient(g);
    // The gradient of s is of_g g + of_s s.
    const Real of_g = sum.factor * margin, of_s = 2 * ball.c * grad.q;
    const Real grad_k = of_g * g.y + of_s * dots.ys;
    // The step's margin is sech^2 of z = sqrt(c) a |y|.
    const Real grad_zz = -grad.margin_z * step.slope * step.scale;
    const Real grad_a = grad_k * step.slope + 2 * grad_zz * ball.c * a * length * length;
    const Real grad_margin = grad.margin_x - grad_a * a * a;
    const Real grad_yy = (grad_k * step.d_norm2 * a + grad_zz * ball.c) * a * a;
    return {{of_g + sum.factor * sum.q, -2 * ball.c * grad_margin, 0, of_s},
            {k * of_g, 0, 2 * grad_yy, k * of_s},
            grad.q * dots.ss + (grad_k * step.d_c + grad_zz * a * length * length) * a -
                grad_margin * xx};
  }
};

// Every row op, by the name that Python uses for it.
#define HYPERBOLIC_ROW_OPS(X)    \
  X("expmap0", Expmap0)          \
  X("expmap", Expmap)            \
  X("dist0", Dist0)              \
  X("point_matvec", PointMatvec) \
  X("tangent_matvec", TangentMatvec)

enum class RowOp {
#define X(name, Op) k##Op,
  HYPERBOLIC_ROW_OPS(X)
#undef X
};

}  // namespace hyperbolic
