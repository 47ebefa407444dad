// What CUDA's pair kernel asks of a target. It inherits the steps that it has no use for.
//
//   check(p)            on the host; throws for what it cannot read
//   start(tile)         before the block's first tile
//   enter(tile)         before each tile; a barrier comes before and after
//   read(tile, use)     calls `use(at)`, where `at(i, j)` gives a pair's target
//
// So a choice that holds for the whole tile is made once, and a thread's loads leave together.
#pragma once

#include "cuda/tiles.h"
#include "reductions/reduction.h"

namespace hyperbolic::cuda {

struct Target {
  static constexpr int kOrders = 1;  // 2 if it gives one target where a pair's orders have the same
  struct Memory {};                  // shared

  static void check(const PairProblem&) {}
  __device__ __forceinline__ void start(const Tile&) {}
  __device__ __forceinline__ void enter(const Tile&) {}
};

// A tile of the caller's matrix over pairs. Beyond the tile's edge it repeats the last pair.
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
