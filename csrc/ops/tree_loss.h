// The kernel "tree_loss": the loss of packed sentences against the path lengths in their trees, and
// its gradients, in one pass.
//
// It takes x (W, D), c, geometry, squared, grad_x and grad_c. Its layout adds offsets and order,
// its target adds depth, and its reduction adds l2, divisor and loss.
#pragma once

#include "layouts/packed.h"
#include "reductions/loss.h"
#include "targets/tree_paths.h"

namespace hyperbolic {

struct TreeLoss : PairOp<Packed, TreePaths, Loss> {
  explicit TreeLoss(Arguments& arguments) : PairOp(arguments, PairedWith::kX) {
    squared = arguments.number("squared");
  }
};

}  // namespace hyperbolic
