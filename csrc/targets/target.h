// A target says what each pair of a pairwise op is compared with, such as its path length in a
// tree.
//
// It has two parts. A struct derived from `NoTarget` holds its arguments, and serves both modules.
// A specialisation of `TargetReader` for that struct fetches the values tile by tile, and has the
// scratch memory for that. cpu/targets/reader.h and cuda/targets/reader.h list its steps.
#pragma once

#include "pair_op.h"

namespace hyperbolic {

// This is the target of an op that needs only the pairs themselves. The others inherit its members
// as defaults.
struct NoTarget {
  // In a symmetric problem, the kernels hand over the pairs (i, j) and (j, i) as one. This is 2 if
  // the target then gives a single value, whose term must count for both orders.
  static constexpr int kOrders = 1;

  void read(Arguments&, const PairProblem&) {}
  // Exchanges the rows and the columns, for the pass in which CUDA reduces the columns.
  void swap_sides() {}
  // Returns the caller's array with a number for each pair, if any, so that the CPU can prefetch
  // it.
  HYPERBOLIC_INLINE const Array* matrix() const { return nullptr; }
};

// A pair's target is a number, a bool, or one of these two types.
struct NoValue {};

template <class Real>
struct BothOrders {
  Real forward, backward;  // of (i, j) and of (j, i); a negative one leaves that order out
};

}  // namespace hyperbolic
