// What each instruction set's unit offers, and the pieces of work that it is given.
#pragma once

#include <stddef.h>

#include "step_problem.h"

namespace hyperbolic {

constexpr int kTile = 64;  // points along each side of a tile of pairs
constexpr int kScratchAlignment = 64;

struct Span {
  int64_t start, count;

  HYPERBOLIC_INLINE Span tile_at(int64_t offset) const {
    return {start + offset, count - offset < kTile ? count - offset : kTile};
  }
};

// All pairs between two spans of a segment. In a symmetric problem `rows` never lies after
// `columns`, and where they are the same span only the upper triangle of tiles is visited.
struct PairJob {
  int64_t segment;
  Span rows, columns;
  int64_t round;                 // jobs of one round write to different rows, and may run together
  int replica;                   // which share of the states, or copy of a gradient, it adds to
  bool sets_rows, sets_columns;  // as the first to meet a span; later jobs add to its gradient
  double loss = 0, grad_c = 0;   // results, already scaled
};

struct Kernels {
  size_t (*pair_scratch_bytes)(const PairProblem&, int64_t most_rows);
  void (*pairs)(const PairProblem&, PairJob&, void* scratch);
  void (*rows)(const RowProblem&, Span rows);
  void (*step)(const StepProblem&, Span rows);
};

}  // namespace hyperbolic
