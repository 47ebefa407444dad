// The kernel "pairwise_loss": the loss of padded sentences against a stored target for each pair of
// words, and its gradients, in one pass.
//
// It takes x (B, N, D), c, geometry, squared, target (B, N, N), lengths (B) or None, grad_x,
// grad_c, and the arguments of reductions/loss.h.
#pragma once

#include "layouts/padded.h"
#include "reductions/loss.h"

namespace hyperbolic {

// This target is the caller's matrix, in any dtype and with any strides. It need not be symmetric,
// so its readers give the values of `BothOrders`.
struct StoredTarget : NoTarget {
  Array values;

  void read(Arguments& arguments, const PairProblem& p) {
    values = arguments.strided("target", p.matrix_sizes());
  }
  HYPERBOLIC_INLINE const Array* matrix() const { return &values; }
};

struct PairwiseLoss : PairOp<Padded, StoredTarget, Loss> {
  explicit PairwiseLoss(Arguments& arguments) : PairOp(arguments, PairedWith::kX) {
    squared = arguments.number("squared");
    layout.lengths = arguments.vector<const int64_t>("lengths", segments, kOptional);
  }
};

}  // namespace hyperbolic
