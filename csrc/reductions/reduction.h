// What the pair kernels ask of a reduction. It inherits the steps that it has no use for.
//
//   start(rows)          before a run of rows meets its share of the columns
//   enter(tile)          before each tile
//   add(visit, target)   for each pair; gives its `Term`, which the kernel sums and differentiates
//   merge(tile)          once all of a tile's pairs have been added
//   finish(rows)         after the last tile
//
// One with `kDoubts` may want the exact t of a fast pair. CUDA asks it `doubts(i, t)`, and takes
// such a pair down the exact path. The CPU lends it that path: `settle(tile, exact_root)`.
//
// One that is only a formula serves the CPU and CUDA, and lives here. One that moves data has a
// file in cpu/reductions/ and in cuda/reductions/, where it is also told the tiles' shape.
#pragma once

#include "problems.h"

namespace hyperbolic {

// A pair at (i, j) in its tile, or on the CPU a vector of them from there on. In a symmetric
// problem a visit stands for both orders of its pair.
template <class Real>
struct FastVisit {
  int i, j;
  decltype(Real() > Real()) is_fast;  // if not, the rest means nothing
  Real t, value;
};

// For each pair that was not fast. Its t could underflow.
struct ExactVisit {
  int i, j;
  double root_t, value;
};

// Targets are numbers, or one of these.
struct Nothing {};

template <class Real>
struct BothOrders {
  Real forward, backward;  // a negative one leaves that order out
};

// A pair's share of a loss, and the derivative of that share in the pair's value.
template <class Real>
struct Term {
  Real loss, weight;
};

// How far the formulas of a pair must be taken. Each costs a loop on the CPU.
enum class Needs { kT, kSlope, kDistance };

struct Reduction {
  static constexpr bool kHasLoss = false, kHasGradient = false;
  static constexpr bool kLeavesOut = false;  // whether a pair of weight 0 may be at a NaN distance
  static constexpr bool kDoubts = false;
  struct Memory {};  // scratch on the CPU, shared memory on a GPU

  static HYPERBOLIC_INLINE Needs needs(const PairProblem&) { return Needs::kDistance; }

  // What the sums over a segment's ordered pairs are multiplied by.
  static HYPERBOLIC_INLINE double scale(const PairProblem&, int64_t /* points */) { return 1; }

  template <class Rows>
  HYPERBOLIC_INLINE void start(const Rows&) {}
  template <class Tile>
  HYPERBOLIC_INLINE void enter(const Tile&) {}
  template <class Tile>
  HYPERBOLIC_INLINE void merge(const Tile&) {}
  template <class Rows>
  HYPERBOLIC_INLINE void finish(const Rows&) {}
};

}  // namespace hyperbolic
