// Every pairwise op, as four independent choices:
//   a geometry   what is done to each point before the pairs and after them, and the exact pair
//   a layout     where a segment's points are
//   a target     what a pair is compared with
//   a reduction  what becomes of the pairs
// The CPU and CUDA each make their kernels from this list, once for each geometry.
#pragma once

#include "geometries/ball.h"
#include "geometries/hyperboloid.h"

#define HYPERBOLIC_PAIR_OPS(X)                 \
  X(Cdist, Padded, NoTarget, Write)            \
  X(CdistBackward, Padded, Incoming, Gradient) \
  X(Knn, Padded, NoTarget, Nearest)            \
  X(Ranks, Padded, Kept, Count)                \
  X(PairwiseLoss, Padded, Stored, Loss)        \
  X(TreeLoss, Packed, TreePaths, Loss)         \
  X(Logsumexp, Padded, Kept, Logsumexp)        \
  X(LogsumexpBackward, Padded, Kept, Softmax)

namespace hyperbolic {

enum class PairOp {
#define X(Name, ...) k##Name,
  HYPERBOLIC_PAIR_OPS(X)
#undef X
};

template <class Named>
struct TypeOf {
  using Type = Named;
};

// Calls `use` with the `TypeOf` the space's geometry.
template <class Use>
void with_geometry(const Space& space, Use use) {
  switch (space.geometry) {
    case GeometryName::kBall:
      return use(TypeOf<Ball<double>>{});
    case GeometryName::kHyperboloid:
      return use(TypeOf<Hyperboloid<double>>{});
  }
}

}  // namespace hyperbolic
