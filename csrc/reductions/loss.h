// The mean over a segment's pairs of a penalty on the difference from the target.
#pragma once

#include "reductions/reduction.h"

namespace hyperbolic {

template <class T, class Shape = void>
class Loss : public Reduction {
 public:
  static constexpr bool kHasLoss = true, kHasGradient = true, kLeavesOut = true;

  HYPERBOLIC_INLINE Loss(const PairProblem& p, Memory&) : l2_(p.l2) {}

  static HYPERBOLIC_INLINE double scale(const PairProblem& p, int64_t points) {
    return 1 / (double(points) * points * (p.divisor ? p.divisor : 1));
  }

  template <class Visit, class Target>
  HYPERBOLIC_INLINE auto add(const Visit& visit, Target target) const {
    return penalty(visit.value, decltype(visit.value)(target));
  }

  template <class Visit, class Target>
  HYPERBOLIC_INLINE auto add(const Visit& visit, BothOrders<Target> targets) const {
    using Real = decltype(visit.value);
    const Term<Real> forward = optional_penalty<Real>(visit.value, targets.forward),
                     backward = optional_penalty<Real>(visit.value, targets.backward);
    return Term<Real>{forward.loss + backward.loss, forward.weight + backward.weight};
  }

 private:
  template <class Real>
  HYPERBOLIC_INLINE Term<Real> penalty(Real value, Real target) const {
    const Real residual = value - target;
    const Real side = l2_ ? residual : sign(residual);
    return {residual * side, l2_ ? side + side : side};
  }

  // A negative target leaves the pair out, whatever its value.
  template <class Real>
  HYPERBOLIC_INLINE Term<Real> optional_penalty(Real value, Real target) const {
    const Term<Real> term = penalty(value, target);
    return {select(target < 0, Real(0), term.loss), select(target < 0, Real(0), term.weight)};
  }

  bool l2_;
};

}  // namespace hyperbolic
