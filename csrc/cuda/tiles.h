// How the pairs are shared out: rows among blocks, and a tile among threads.
#pragma once

#include "cuda/memory.h"

namespace hyperbolic::cuda {

// A thread has some neighbouring rows, and every `kAcross`th column.
template <int kRowsPerThread, int kColumnsPerThread, int kThreadsAcross>
struct TileShape {
  static constexpr int kRowsEach = kRowsPerThread, kColumnsEach = kColumnsPerThread;
  static constexpr int kAcross = kThreadsAcross;
  static constexpr int kRows = kThreads / kAcross * kRowsEach, kColumns = kAcross * kColumnsEach;

  __device__ __forceinline__ static int row(int r, int thread = threadIdx.x) {
    return unsigned(thread) / kAcross * kRowsEach + r;
  }
  __device__ __forceinline__ static int column(int k, int thread = threadIdx.x) {
    return unsigned(thread) % kAcross + k * kAcross;
  }
};

using ManyRows = TileShape<4, 4, 16>;      // 32 x 64, where each row belongs to one warp
using OneRow = TileShape<1, 1, kThreads>;  // for so few rows that most of those 32 would be idle

// The run of a segment's rows that a block owns, and its share of their columns.
struct Rows {
  int64_t segment;
  int64_t position;  // the layout's, of the segment's first point
  int64_t first;
  int count;
  int64_t columns;  // of the whole segment
  int share;
};

// Those rows against a run of the columns.
struct Tile {
  int64_t first_column;
  int columns;
};

// The tiles of a block's share. In a symmetric problem they go outward from the rows: first the
// tile that holds them, then those after it, and then those before it backward.
template <class Shape>
class TileWalk {
 public:
  __device__ __forceinline__ TileWalk(const Rows& rows, int shares, bool is_symmetric)
      : columns_(rows.columns),
        tiles_(rows.count > 0 ? divide_up(columns_, Shape::kColumns) : 0),
        home_(is_symmetric ? rows.first / Shape::kColumns : 0),
        step_(int64_t{tiles_} * rows.share / shares),
        end_(int64_t{tiles_} * (rows.share + 1) / shares) {}

  __device__ __forceinline__ bool has_tile(int ahead = 0) const { return step_ + ahead < end_; }
  __device__ __forceinline__ void advance() { ++step_; }

  __device__ __forceinline__ Tile tile(int ahead = 0) const {
    const int step = step_ + ahead;
    const int64_t first =
        int64_t{step < tiles_ - home_ ? home_ + step : tiles_ - 1 - step} * Shape::kColumns;
    return {first, int(smaller<int64_t>(columns_ - first, Shape::kColumns))};
  }

 private:
  const int64_t columns_;
  const int tiles_, home_;
  int step_;
  const int end_;
};

}  // namespace hyperbolic::cuda
