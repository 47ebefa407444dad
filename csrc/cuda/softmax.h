// The online softmax in CUDA, for the reducers that keep the statistics of formulas/softmax.h, and
// the sum of a finishing step's results. reductions/softmax.h explains the steps.
#pragma once

#include "cuda/context.h"
#include "cuda/tiles.h"
#include "reductions/softmax.h"

namespace hyperbolic::cuda {

// Keeps the statistics of a block's rows. Several threads share each row, and each keeps running
// statistics of some of its columns in every tile. They merge those after the last tile.
template <class T, class Shape>
class RunningSoftmax {
  // `kLanes` threads share a row, and each takes `kEach` of its columns in a tile.
  static constexpr int kLanes = kThreads / Shape::kRows, kEach = Shape::kColumns / kLanes;
  // Spare columns avoid bank conflicts. In float64, they would not fit beside a reader of trees.
  static constexpr int kSpare = Shape::kRows > 1 && kIsSingle<T> ? kLanes : 0;

 public:
  struct Memory {
    union {
      T values[Shape::kRows][Shape::kColumns + kSpare];  // of the current tile
      Statistics<T> statistics[kThreads];                // of each thread, after the last tile
    };
    // Each thread's running minimum would spill on sm_120 if it were kept in a register.
    T minimum[kThreads];
  };

  // `rate` is the temperature's `exponent_rate`.
  HYPERBOLIC_DEVICE RunningSoftmax(Memory& memory, T rate) : memory_(memory), rate_(rate) {
    memory_.minimum[threadIdx.x] = kNoMinimum<T>;
  }

  // Every place in a tile must be given a value. An infinite one leaves the pair out.
  HYPERBOLIC_DEVICE void set(int i, int j, T value) const { memory_.values[i][j] = value; }

  // Adds the tile's values to the statistics. A barrier must separate this from `set`.
  HYPERBOLIC_DEVICE void merge() {
    const T* row = memory_.values[threadIdx.x / kLanes] + threadIdx.x % kLanes;
    const T old_minimum = memory_.minimum[threadIdx.x];
    T minimum = old_minimum;
#pragma unroll
    for (int n = 0; n < kEach; ++n) minimum = smaller(row[n * kLanes], minimum);
    memory_.minimum[threadIdx.x] = minimum;
    const SoftmaxTerm<T> rescaling(old_minimum - minimum, rate_);
    Statistics<T> added{0, 0};
#pragma unroll
    for (int n = 0; n < kEach; ++n) added.add(SoftmaxTerm<T>(row[n * kLanes] - minimum, rate_));
    const Statistics<T> before =
        Statistics<T>{sum_.total, moment_.total}.rescaled(rescaling.weight, rescaling.exponent);
    // The `excess` of a compensated sum is its rounding error, which is rescaled along with it.
    sum_ = {before.sum, sum_.excess * rescaling.weight};
    moment_ = {before.moment, moment_.excess * rescaling.weight};
    sum_.add(added.sum);
    moment_.add(added.moment);
  }

  // The whole block must call this. Each thread i below `rows` then merges the statistics of the
  // threads that shared row i, and calls `store(minimum, statistics)` with them.
  template <class Store>
  HYPERBOLIC_DEVICE void finish(int rows, Store store) const {
    __syncthreads();  // Every thread is done with the values.
    memory_.statistics[threadIdx.x] = {sum_.total, moment_.total};
    __syncthreads();
    if (int(threadIdx.x) >= rows) return;
    const int first = threadIdx.x * kLanes;
    T minimum = kNoMinimum<T>;
    for (int lane = first; lane < first + kLanes; ++lane)
      minimum = smaller(memory_.minimum[lane], minimum);
    Statistics<double> total{0, 0};
#pragma unroll 1
    for (int lane = first; lane < first + kLanes; ++lane) {
      const SoftmaxTerm<T> rescaling(memory_.minimum[lane] - minimum, rate_);
      const Statistics<T> part =
          memory_.statistics[lane].rescaled(rescaling.weight, rescaling.exponent);
      total.sum += part.sum, total.moment += part.moment;
    }
    store(minimum, total);
  }

 private:
  Memory& memory_;
  const T rate_;
  CompensatedSum<T> sum_, moment_;
};

// Returns the sums over the block's threads, which must all call this. Only thread 0 gets them.
HYPERBOLIC_DEVICE Totals sum_block(Totals totals) {
  __shared__ Totals of_warps[kThreads / kWarp];
  totals = {sum_lanes(totals.loss), sum_lanes(totals.slope), sum_lanes(totals.count)};
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = totals;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < kThreads / kWarp; ++warp) totals += of_warps[warp];
  return totals;
}

// Stores the sums over the block's threads in its place in `of_blocks`, unless that is null.
HYPERBOLIC_DEVICE void store_block_totals(Totals totals, Totals* of_blocks) {
  if (!of_blocks) return;
  totals = sum_block(totals);
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = totals;
}

// One block adds up the totals of a finishing step's blocks, in a fixed order, and stores the loss.
template <class T, class Op>
__global__ __launch_bounds__(kThreads) void total_kernel(const LossResults results,
                                                         const Totals* of_blocks, int64_t blocks) {
  Totals totals{};
  for (int64_t block = threadIdx.x; block < blocks; block += kThreads) totals += of_blocks[block];
  totals = sum_block(totals);
  if (threadIdx.x == 0) results.set_total<T>(totals, Op::kEmptyMean);
}

// Returns scratch memory for so many elements.
template <class Element>
Element* allocate(const Context& context, int64_t count) {
  const size_t bytes = clamp(count * sizeof(Element), 16, INT64_MAX);
  return static_cast<Element*>(context.allocate(context.allocator, bytes));
}

}  // namespace hyperbolic::cuda
