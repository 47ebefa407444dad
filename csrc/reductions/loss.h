// The reduction of the distance losses: the mean, over all ordered pairs of a segment, of a penalty
// on the difference between a pair's value and its target.
#pragma once

#include "reductions/reduction.h"

namespace hyperbolic {

struct Loss : SegmentLosses {
  static constexpr bool kLeavesOut = true;
  bool l2;  // whether the penalty is the residual's square, or its absolute value

  void read(Arguments& arguments, const PairProblem& p) {
    SegmentLosses::read(arguments, p);
    l2 = arguments.number("l2");
  }

  HYPERBOLIC_INLINE double scale(int64_t points) const {
    return 1 / (double(points) * points * (divisor ? divisor : 1));
  }

  template <class Real, class Target>
  HYPERBOLIC_INLINE Term<Real> term(Real value, Target target) const {
    return penalty(value, Real(target));
  }

  template <class Real, class Target>
  HYPERBOLIC_INLINE Term<Real> term(Real value, BothOrders<Target> targets) const {
    const Term<Real> forward = optional_penalty<Real>(value, targets.forward),
                     backward = optional_penalty<Real>(value, targets.backward);
    return Term<Real>{forward.loss + backward.loss, forward.weight + backward.weight};
  }

 private:
  // Returns the penalty of the residual, and its derivative.
  template <class Real>
  HYPERBOLIC_INLINE Term<Real> penalty(Real value, Real target) const {
    const Real residual = value - target;
    const Real side = l2 ? residual : sign(residual);
    return {residual * side, l2 ? side + side : side};
  }

  // A negative target leaves the pair out, whatever its value.
  template <class Real>
  HYPERBOLIC_INLINE Term<Real> optional_penalty(Real value, Real target) const {
    const Term<Real> found = penalty(value, target);
    return {select(target < 0, Real(0), found.loss), select(target < 0, Real(0), found.weight)};
  }
};

}  // namespace hyperbolic
