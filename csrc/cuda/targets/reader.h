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
  __device__ __forceinline__ void start(const Tile&) {}
  __device__ __forceinline__ void enter(const Tile&) {}
};

template <class T>
struct TargetReader<NoTarget, T> : ReaderBase {
  using Value = NoValue;

  __device__ __forceinline__ TargetReader(const PairProblem&, const NoTarget&, const Rows&,
                                          Memory&) {}

  template <class Use>
  __device__ __forceinline__ void read(const Tile&, Use) const {}
};

// Reads the entries (i, j) and (j, i) of a tile in the caller's matrix. Beyond the tile's edge it
// repeats the last pair.
template <class Element>
class MatrixTile {
 public:
  __device__ __forceinline__ MatrixTile(const Array& matrix, const Rows& rows, const Tile& tile)
      : matrix_(matrix), rows_(rows), tile_(tile) {}

  __device__ __forceinline__ Element forward(int i, int j) const {
    return *matrix_.at<Element>(rows_.segment, row(i), column(j));
  }
  __device__ __forceinline__ Element backward(int i, int j) const {
    return *matrix_.at<Element>(rows_.segment, column(j), row(i));
  }

 private:
  __device__ __forceinline__ int64_t row(int i) const {
    return rows_.first + smaller(i, rows_.count - 1);
  }
  __device__ __forceinline__ int64_t column(int j) const {
    return tile_.first_column + smaller(j, tile_.columns - 1);
  }

  const Array& matrix_;
  const Rows& rows_;
  const Tile& tile_;
};

}  // namespace hyperbolic::cuda
