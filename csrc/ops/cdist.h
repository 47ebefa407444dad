// The kernels "cdist" and "cdist_backward": the distance of every pair, and its gradients.
//
// Both take x (B, N, D), y (B, M, D) or None, c, geometry, squared, floored, and gaps (B, N, M) or
// None. The forward kernel writes out (B, N, M). The backward one reads grad (B, N, M), and writes
// grad_x, grad_y and grad_c. Only the CPU uses gaps, where it keeps each pair's gap2 between the
// two.
#pragma once

#include "layouts/padded.h"
#include "reductions/reduction.h"

namespace hyperbolic {

// Both reductions may have the saved gaps.
struct SavesGaps : ReductionBase {
  Array gaps;

  HYPERBOLIC_INLINE const Array* saved_gaps() const { return gaps.given ? &gaps : nullptr; }
};

// This reduction writes every pair's value.
struct Write : SavesGaps {
  Array out;

  void read(Arguments& arguments, const PairProblem& p) {
    out = arguments.dense("out", p.matrix_sizes(), p.x.dtype);
  }
  HYPERBOLIC_INLINE const Array* matrix() const { return &out; }
};

// This target is the gradient of the loss in each distance. In a symmetric problem it is the sum of
// the entries (i, j) and (j, i).
struct IncomingGradient : NoTarget {
  Array grad;

  void read(Arguments& arguments, const PairProblem& p) {
    grad = arguments.strided("grad", p.matrix_sizes());
  }
  void swap_sides() {
    std::swap(grad.size[1], grad.size[2]);
    std::swap(grad.stride[1], grad.stride[2]);
  }
  HYPERBOLIC_INLINE const Array* matrix() const { return &grad; }
};

// This reduction takes each pair's target as its weight.
struct WeighByTarget : SavesGaps {
  static constexpr bool kHasGradient = true;

  // The points' gradient of a plain distance needs its slope, and only whether d itself is 0.
  static HYPERBOLIC_INLINE Needs needs(const PairProblem& p) {
    return p.squared || p.grad_c ? Needs::kDistance : Needs::kSlope;
  }

  template <class Real, class Target>
  HYPERBOLIC_INLINE Term<Real> term(Real /* value */, Target target) const {
    return {0, target};
  }
};

template <class Target, class Reduction>
struct CdistPass : PairOp<Padded, Target, Reduction> {
  explicit CdistPass(Arguments& arguments) : CdistPass::PairOp(arguments, PairedWith::kXOrY) {
    this->squared = arguments.number("squared");
    this->space.is_floored = arguments.number("floored");
    this->reduction.gaps = arguments.dense("gaps", this->matrix_sizes(), this->x.dtype, kOptional);
  }
};

using Cdist = CdistPass<NoTarget, Write>;
using CdistBackward = CdistPass<IncomingGradient, WeighByTarget>;

}  // namespace hyperbolic
