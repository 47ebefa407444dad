// The row ops of the ball that move a point along its ray from the origin, or measure that ray.
// formulas/row_shapes.h says how a row op is written, and formulas/radial.h has the scales.
#pragma once

#include "formulas/row_shapes.h"

namespace hyperbolic {

template <class Real>
struct Expmap0 : RadialMap<Real> {
  HYPERBOLIC_INLINE Expmap0(const Norms<Real>& norms, const Ball<Real>& ball)
      : RadialMap<Real>(exp_scale(norms.x_length, ball, ball.clip), norms.x_length, ball) {}
};

template <class Real>
struct Logmap0 : RadialMap<Real> {
  HYPERBOLIC_INLINE Logmap0(const Norms<Real>& norms, const Ball<Real>& ball)
      : RadialMap<Real>(log_scale(norms.x_length, norms.xx, ball)) {}
};

template <class Real>
struct Project : RadialMap<Real> {
  HYPERBOLIC_INLINE Project(const Norms<Real>& norms, const Ball<Real>& ball)
      : RadialMap<Real>(cap_scale(norms.x_length, ball, ball.clip), norms.x_length, ball) {}
};

template <class Real>
struct Dist0 : RadialLength<Real> {
  HYPERBOLIC_INLINE Dist0(const Norms<Real>& norms, const Ball<Real>& ball)
      : RadialLength<Real>{{}, norms.x_length, log_scale(norms.x_length, norms.xx, ball), 2} {}
};

// Turns the plain product y = m x into the Mobius product expmap0(m logmap0(x)). That equals
// expmap0(inner y), where `inner` is the scale of logmap0 at x. With `kTangent`, x is a tangent
// vector that would first go through expmap0. logmap0 undoes that, so only the clip is left.
template <class Real, bool kTangent>
struct MatvecScale : RowFormula<RowShape::kRescale> {
  const Ball<Real>& ball;
  Real length;
  Radial<Real> inner, outer;

  HYPERBOLIC_INLINE MatvecScale(const Norms<Real>& norms, const Ball<Real>& ball)
      : ball(ball),
        length(norms.y_length),
        inner(kTangent ? cap_scale(norms.x_length, ball, ball.tangent_clip)
                       : log_scale(norms.x_length, norms.xx, ball)),
        outer(exp_scale(inner.scale * length, ball, ball.clip)) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const SDots<Real>&) const {
    const Real scale = inner.scale * outer.scale;
    return {0, 0, scale * keep_inside(scale * length, ball)};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const SDots<Real>&, const GradDots<Real>& g) const {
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

HYPERBOLIC_ROW_OP(Expmap0, "expmap0", "ball");
HYPERBOLIC_ROW_OP(Logmap0, "logmap0", "ball");
HYPERBOLIC_ROW_OP(Project, "project", "ball");
HYPERBOLIC_ROW_OP(Dist0, "dist0", "ball");
HYPERBOLIC_ROW_OP(PointMatvec, "point_matvec", "ball");
HYPERBOLIC_ROW_OP(TangentMatvec, "tangent_matvec", "ball");

}  // namespace hyperbolic
