// Every pairwise op, as four independent choices:
//   a geometry   what is done to each point before the pairs and after them, and the exact pair
//   a layout     where a segment's points are
//   a target     what a pair is compared with
//   a reduction  what becomes of the pairs
// The CPU and CUDA each make their kernels from this list.
#pragma once

#define HYPERBOLIC_PAIR_OPS(X)                       \
  X(Cdist, Ball, Padded, NoTarget, Write)            \
  X(CdistBackward, Ball, Padded, Incoming, Gradient) \
  X(Knn, Ball, Padded, NoTarget, Nearest)            \
  X(PairwiseLoss, Ball, Padded, Stored, Loss)        \
  X(TreeLoss, Ball, Packed, TreePaths, Loss)

namespace hyperbolic {

enum class PairOp {
#define X(Name, ...) k##Name,
  HYPERBOLIC_PAIR_OPS(X)
#undef X
};

}  // namespace hyperbolic
