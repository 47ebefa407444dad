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

// Reads the entries (i, j) and (j, i) of a tile in the caller's matrix. Beyond the tile's edge it
// repeats the last pair.
template <class Element>
class MatrixTile {
 public:
  HYPERBOLIC_DEVICE MatrixTile(const Array& matrix, const Rows& rows, const Tile& tile)
      : matrix_(matrix), rows_(rows), tile_(tile) {}

  HYPERBOLIC_DEVICE Element forward(int i, int j) const {
    return *matrix_.at<Element>(rows_.segment, row(i), column(j));
  }
  HYPERBOLIC_DEVICE Element backward(int i, int j) const {
    return *matrix_.at<Element>(rows_.segment, column(j), row(i));
  }

 private:
  HYPERBOLIC_DEVICE int64_t row(int i) const { return rows_.first + smaller(i, rows_.count - 1); }
  HYPERBOLIC_DEVICE int64_t column(int j) const {
    return tile_.first_column + smaller(j, tile_.columns - 1);
  }

  const Array& matrix_;
  const Rows& rows_;
  const Tile& tile_;
};

}  // namespace hyperbolic::cuda
