// A pair that `indexed_dist` or a search has picked out, in double precision and in either
// geometry. glossary.h defines the symbols.
//
// Both geometries measure a pair by the vector s = x + k y. In the ball k is -1, and
// hyperboloid_pair.h explains the other case. A kernel sums the two squared norms, asks for k, and
// then sums over s.
#pragma once

#include "formulas/hyperboloid_pair.h"
#include "geometries/ball.h"

namespace hyperbolic {

// What one pair adds to the gradient of its x. The true s is x + k y + shift y, and `lift` is a
// power of two that keeps `of_s` finite for a tiny gap.
template <class Real>
struct GradientTerm {
  Real k, shift, lift, of_s, of_x;

  HYPERBOLIC_INLINE Real at(Real x, Real y) const {
    return of_s * (lift * (exact_multiply_add(k, y, x) + shift * y)) + of_x * x;
  }
};

template <class Real>
class ListedPair {
 public:
  Real k;
  Real s_length, ys;  // The kernel sets these to |s| and y . s.

  ListedPair() = default;
  HYPERBOLIC_INLINE ListedPair(GeometryName geometry, Real c, Real xx, Real yy)
      : k(-1),
        s_length(0),
        ys(0),
        is_ball_(geometry == GeometryName::kBall),
        c_(c),
        xx_(xx),
        yy_(yy) {
    if (!is_ball_) k = Heights<Real>(c, c, xx, yy).k;  // k does not depend on the root of c.
  }

  HYPERBOLIC_INLINE Real distance() const {
    return is_ball_ ? in_ball().value(false) : on_hyperboloid().distance();
  }

  HYPERBOLIC_INLINE Real root_t() const {
    return is_ball_ ? in_ball().r : on_hyperboloid().root_t();
  }

  // `weight` is the gradient of the distance, here and in `grad_c`.
  HYPERBOLIC_INLINE GradientTerm<Real> term(Real weight) const {
    if (!is_ball_) {
      const auto grad = on_hyperboloid().gradient(weight);
      return {k, grad.shift, grad.lift, grad.of_x, 0};
    }
    const auto grad = in_ball().gradient(weight, false);
    const Real lift = select(s_length < 0x1p-500, Real(0x1p500), Real(1));
    return {k, 0, lift, select(s_length == 0, Real(0), grad.gap / (lift * s_length)),
            2 * c_ * grad.log_a / margin(xx_)};
  }

  HYPERBOLIC_INLINE Real grad_c(Real weight) const {
    if (!is_ball_) return on_hyperboloid().gradient(weight).c;
    const auto grad = in_ball().gradient(weight, false);
    return grad.c + grad.log_a * (xx_ / margin(xx_) + yy_ / margin(yy_));
  }

 private:
  HYPERBOLIC_INLINE Real margin(Real norm2) const { return Margin<Real>(1 - c_ * norm2).value; }

  HYPERBOLIC_INLINE ExactPair<Real> in_ball() const {
    return {c_, s_length, inverse_root(margin(xx_) * margin(yy_))};
  }

  HYPERBOLIC_INLINE HyperboloidPair<Real> on_hyperboloid() const {
    Heights<Real> heights(c_, square_root(c_), xx_, yy_);
    heights.k = k;  // This is the k from which s was formed, to the last bit.
    return {heights, s_length, ys};
  }

  bool is_ball_;
  Real c_, xx_, yy_;
};

}  // namespace hyperbolic
