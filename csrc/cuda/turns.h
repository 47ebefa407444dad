// How a row op or an optimiser's step divides its rows among the threads.
//
// A group of lanes takes several rows, one in each turn, and its lanes share that row's loads and
// sums. Each lane then does the scalar work for just one of those rows, which it is said to own. So
// that costly work in float64 is not repeated for every lane. Later passes find the rows in cache.
#pragma once

#include "cuda/context.h"
#include "cuda/memory.h"

namespace hyperbolic::cuda {

struct RowPlan {
  // These are a group's. Both are powers of two, and there are no more turns than lanes.
  int lanes, turns;

  static RowPlan for_width(int64_t width, int packet_size) {
    RowPlan plan{1, 1};
    while (plan.lanes < kWarp && plan.lanes * kPacketsPerLane * packet_size < width)
      plan.lanes *= 2;
    const int64_t elements_per_turn = kWarp / plan.lanes * width;
    while (plan.turns < plan.lanes && 2 * plan.turns * elements_per_turn <= kMostElementsPerWarp)
      plan.turns *= 2;
    return plan;
  }

  int rows_per_block() const { return kThreads / lanes * turns; }
};

// Queues the float32 or the float64 version of a kernel that takes the rows of `p` by turns.
template <class Problem, class Kernel>
void launch_rows(Kernel for_floats, Kernel for_doubles, const Problem& p, int64_t width,
                 const Context& context) {
  const bool is_single = p.x.dtype == Dtype::kFloat32;
  const Kernel kernel = is_single ? for_floats : for_doubles;
  const RowPlan plan =
      RowPlan::for_width(width, is_single ? Packet<float>::kSize : Packet<double>::kSize);
  context.launch(kernel, divide_up(p.rows(), plan.rows_per_block()), p, plan);
}

// The base of those kernels' classes, which tells a lane its rows.
class Turns {
 protected:
  // `block` is this block's place among those that share the `rows`.
  HYPERBOLIC_DEVICE Turns(RowPlan plan, int64_t rows, unsigned block = blockIdx.x)
      : lanes_(plan.lanes),
        turns_(plan.turns),
        lane_(threadIdx.x & (lanes_ - 1)),
        my_turn_(lane_ & (turns_ - 1)),
        groups_(kWarp / lanes_),
        rows_(rows),
        first_row_((int64_t{block} * kThreads + threadIdx.x) / kWarp * groups_ * turns_ +
                   threadIdx.x % kWarp / lanes_) {}

  // A turn beyond the last row repeats that row, so that every shuffle has its whole warp.
  HYPERBOLIC_DEVICE bool has_row(int turn) const { return first_row_ + turn * groups_ < rows_; }
  HYPERBOLIC_DEVICE int64_t row_at(int turn) const {
    return smaller(first_row_ + turn * groups_, rows_ - 1);
  }

  // Returns the `value` of the lane that owns this turn's row.
  template <class Value>
  HYPERBOLIC_DEVICE Value of_turn(int turn, Value value) const {
    return __shfl_sync(~0u, value, threadIdx.x % kWarp - lane_ + turn);
  }

  // Adds up the lanes' parts, and sets `sum` in the lane that owns this turn's row.
  HYPERBOLIC_DEVICE void collect(int turn, double part, double& sum) const {
    const double total = sum_lanes(part, lanes_);
    if (turn == my_turn_) sum = total;
  }

  const int lanes_, turns_;
  const int lane_;     // within the group
  const int my_turn_;  // the turn whose row this lane owns
  const int groups_;   // in a warp
  const int64_t rows_, first_row_;
};

}  // namespace hyperbolic::cuda
