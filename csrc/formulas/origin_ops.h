// Row ops that move a point along its ray from the origin, or measure that ray.
#pragma once

#include "formulas/row_shapes.h"

namespace hyperbolic {

template <class Real>
struct RadialMap {
  static constexpr RowShape kShape = RowShape::kMap;
  Radial<Real> map;
  Real shrink;

  // A map whose result is a tangent vector.
  HYPERBOLIC_INLINE explicit RadialMap(const Radial<Real>& map) : map(map), shrink(1) {}

  // A map whose result is a point.
  HYPERBOLIC_INLINE RadialMap(const Radial<Real>& map, Real length, const Ball<Real>& ball)
      : map(map), shrink(keep_inside(map.scale * length, ball)) {}

  HYPERBOLIC_INLINE Combination<Real> forward(const MixDots<Real>&) const {
    return {0, map.scale * shrink};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const MixDots<Real>&,
                                                const GradDots<Real>& g) const {
    return {{map.scale, 2 * g.x * map.d_norm2}, {}, g.x * map.d_c};
  }
};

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

// The length of a point's logarithm, where the origin's tangent vectors have this `unit`.
template <class Real>
struct RadialLength {
  static constexpr RowShape kShape = RowShape::kMeasure;
  Real length;
  Radial<Real> log;
  double unit;

  HYPERBOLIC_INLINE Combination<Real> forward(const MixDots<Real>&) const {
    return {0, unit * length * log.scale};
  }

  HYPERBOLIC_INLINE RowGradients<Real> backward(const MixDots<Real>&,
                                                const GradDots<Real>& g) const {
    const Real along = select(length == 0, Real(0), unit * g.x * log.slope / length);
    return {{0, along}, {}, unit * g.x * length * log.d_c};
  }
};

template <class Real>
struct Dist0 : RadialLength<Real> {
  HYPERBOLIC_INLINE Dist0(const Norms<Real>& norms, const Ball<Real>& ball)
      : RadialLength<Real>{norms.x_length, log_scale(norms.x_length, norms.xx, ball), 2} {}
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
                       : log_scale(norms.x_length, norms.xx, ball)),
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

}  // namespace hyperbolic
