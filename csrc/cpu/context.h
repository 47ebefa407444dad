// What the CPU's launchers and its kernels pass to each other. kernels.h says how each is compiled.
#pragma once

#include "cpu/sizes.h"
#include "pair_op.h"

namespace hyperbolic {

struct Context {
  int set;  // the instruction set to use
  int threads;
  // This is torch's C function `torch_parallel_for`, or null if this torch has none.
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain,
                          void (*body)(int64_t begin, int64_t end, void* state), void* state);
  void (*check_signals)();  // throws if the user has pressed Ctrl-C
};

// Some consecutive points of a segment, or rows of a matrix.
struct Span {
  int64_t start, count;

  // Returns up to a tile's worth of them, from `offset` on.
  HYPERBOLIC_INLINE Span tile_at(int64_t offset) const {
    return {start + offset, count - offset < kTile ? count - offset : kTile};
  }
};

// One thread's piece of work: all pairs between two spans of a segment. In a symmetric problem
// `rows` never lies after `columns`, and if they are the same only the upper triangle is visited.
struct PairJob {
  int64_t segment;
  Span rows, columns;
  int64_t round;  // The jobs of one round write to different memory, and may run together.
  int split;      // which partial results, or which copy of a gradient, it adds to
  // The first job to meet a span overwrites its gradient, and the later ones add to it.
  bool sets_rows, sets_columns;
  double loss = 0, grad_c = 0;  // the job's results, already scaled
};

// `op` is the whole `PairOp`. `of_split` is a copy of its base with the gradients of the job's
// split.
struct PairKernel {
  size_t (*scratch_bytes)(const PairProblem& op, int64_t most_rows);
  void (*run)(const PairProblem& op, const PairProblem& of_split, PairJob& job, void* scratch);
};

template <class Problem>
using RowKernel = void (*)(const Problem&, Span rows);

// Returns the kernel that one instruction set has for this problem. `Tag` tells the ops apart.
template <int kSet, class Tag, class Kernel, class Problem>
Kernel compiled(const Problem& p);

}  // namespace hyperbolic
