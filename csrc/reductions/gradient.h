// The backward pass of the distances: each pair's weight is its target.
#pragma once

#include "reductions/reduction.h"

namespace hyperbolic {

template <class T, class Shape = void>
struct Gradient : Reduction {
  static constexpr bool kHasGradient = true;

  HYPERBOLIC_INLINE Gradient(const PairProblem&, Memory&) {}

  // The points' gradient of a plain distance asks only whether it is 0.
  static HYPERBOLIC_INLINE Needs needs(const PairProblem& p) {
    return p.squared || p.grad_c ? Needs::kDistance : Needs::kSlope;
  }

  template <class Visit, class Target>
  HYPERBOLIC_INLINE auto add(const Visit& visit, Target target) const {
    return Term<decltype(visit.value)>{0, target};
  }
};

}  // namespace hyperbolic
