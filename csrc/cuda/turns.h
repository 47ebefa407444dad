// How rows are shared out, in a row op or an optimiser's step.
//
// A group of lanes takes several rows in turn, and shares each row's loads and sums. Each lane then
// does the scalar work of one of those rows, so none is repeated. Later passes find the rows in
// cache.
#pragma once

#include "cuda/memory.h"

namespace hyperbolic::cuda {

constexpr int kAtOnce = 4;  // packets that a lane should have of each row

struct RowPlan {
  int lanes, turns;  // of a group; powers of two, and no more turns than lanes

  template <class T>
  static RowPlan for_width(int64_t width) {
    constexpr int kMostElements = 2048;  // of a warp's rows, which must stay in cache
    RowPlan plan{1, 1};
    while (plan.lanes < kWarp && plan.lanes * kAtOnce * Packet<T>::kSize < width) plan.lanes *= 2;
    const int64_t elements_per_turn = kWarp / plan.lanes * width;
    while (plan.turns < plan.lanes && 2 * plan.turns * elements_per_turn <= kMostElements)
      plan.turns *= 2;
    return plan;
  }

  int rows_per_block() const { return kThreads / lanes * turns; }
};

class Turns {
 protected:
  __device__ __forceinline__ Turns(RowPlan plan, int64_t rows)
      : lanes_(plan.lanes),
        turns_(plan.turns),
        lane_(threadIdx.x & (lanes_ - 1)),
        own_turn_(lane_ & (turns_ - 1)),
        groups_(kWarp / lanes_),
        rows_(rows),
        first_row_((int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp * groups_ * turns_ +
                   threadIdx.x % kWarp / lanes_) {}

  // Spare turns repeat the last row, so that every shuffle has its whole warp.
  __device__ __forceinline__ bool has_row(int turn) const {
    return first_row_ + turn * groups_ < rows_;
  }
  __device__ __forceinline__ int64_t row_at(int turn) const {
    return smaller(first_row_ + turn * groups_, rows_ - 1);
  }

  // The value that the owner of this turn's row has.
  template <class Value>
  __device__ __forceinline__ Value of_turn(int turn, Value value) const {
    return __shfl_sync(~0u, value, threadIdx.x % kWarp - lane_ + turn);
  }

  // Gives the owner of this turn's row the sum of the lanes' parts.
  __device__ __forceinline__ void collect(int turn, double part, double& own) const {
    const double total = sum_lanes(part, lanes_);
    if (turn == own_turn_) own = total;
  }

  const int lanes_, turns_, lane_, own_turn_, groups_;
  const int64_t rows_, first_row_;
};

}  // namespace hyperbolic::cuda
