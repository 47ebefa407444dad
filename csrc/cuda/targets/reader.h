// What CUDA's sweep asks of the reader of a target. targets/target.h says what a target is.
//
// A reader names the type of its `Value`, declares its shared `Memory`, and has these steps:
//
//   check(p, target)    runs on the host, and throws for what the reader cannot read
//   start(tile)         before the block's first tile
//   enter(tile)         before each tile, with a barrier before it and after it
//   read(tile, use)     calls `use(at)`, where `at(i, j)` gives a pair's target
//
// `read` takes a function so that a choice which holds for the whole tile is made once, and a
// thread's loads are issued together.
#pragma once

#include "cuda/tiles.h"
#include "reductions/reduction.h"

namespace hyperbolic::cuda {

// Each target specialises this for its struct of arguments.
template <class Target, class T>
struct TargetReader;

// Every reader inherits the steps that it has no use for.
struct ReaderBase {
  struct Memory {};
  // If this is set, a tile's targets are read before its gaps are summed. That hides the wait for
  // global memory, and costs a register for each of a thread's pairs.
  static constexpr bool kReadsEarly = false;

  static void check(const PairProblem&, const NoTarget&) {}
  HYPERBOLIC_DEVICE void start(const Tile&) {}
  HYPERBOLIC_DEVICE void enter(const Tile&) {}
};

template <class T>
struct TargetReader<NoTarget, T> : ReaderBase {
  using Value = NoValue;

  HYPERBOLIC_DEVICE TargetReader(const PairProblem&, const NoTarget&, const Rows&, Memory&) {}

  template <class Use>
  HYPERBOLIC_DEVICE void read(const Tile&, Use) const {}
};

// The base of the readers of a target that is the caller's `matrix()`. Each thread reads the
// entries (i, j) and (j, i) of its pairs straight from there. Beyond the tile's edge it repeats the
// last pair.
struct MatrixReader : ReaderBase {
  static constexpr bool kReadsEarly = true;
  const PairProblem& p;
  const Array& matrix;
  const Rows& rows;

  template <class Target>
  HYPERBOLIC_DEVICE MatrixReader(const PairProblem& p, const Target& target, const Rows& rows,
                                 Memory&)
      : p(p), matrix(*target.matrix()), rows(rows) {}

  template <class Element, bool kIsMirrored>
  HYPERBOLIC_DEVICE Element entry(const Tile& tile, int i, int j) const {
    const int64_t row = rows.first + smaller(i, rows.count - 1);
    const int64_t column = tile.first_column + smaller(j, tile.columns - 1);
    return *matrix.at<Element>(rows.segment, kIsMirrored ? column : row,
                               kIsMirrored ? row : column);
  }
};

}  // namespace hyperbolic::cuda
