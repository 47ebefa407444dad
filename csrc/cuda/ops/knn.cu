// The search for neighbours in CUDA. ops/knn.h has its arguments and the heap, and cuda/sweep.h the
// kernel that calls this reducer.
//
// The farthest entry of each row's heap sets a bound on t. Every thread compares its pairs with
// that bound, and marks the few that pass in shared memory. After each tile, thread i offers the
// marked pairs of row i to that row's heap.
#include "cuda/launch_pairs.h"
#include "ops/knn.h"

namespace hyperbolic::cuda {

template <class T, class Shape>
class Reducer<Nearest, T, Shape> : public ReducerBase {
  static constexpr int kRows = Shape::kRows, kPairs = kRows * Shape::kColumns;

 public:
  struct Memory {
    T bound[kRows];
    alignas(16) T keys[kPairs];        // of the pairs that passed, row after row
    unsigned has_passed[kPairs / 32];  // a bit for each pair
  };

  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const Nearest& nearest, Memory& memory)
      : nearest_(nearest), memory_(memory) {}

  HYPERBOLIC_DEVICE void start(const Rows& rows) {
    if (threadIdx.x < kPairs / 32) memory_.has_passed[threadIdx.x] = 0;
    if (int(threadIdx.x) >= rows.count) return;
    heap_ = nearest_.heap<T>(rows.segment, rows.first + threadIdx.x, rows.split);
    memory_.bound[threadIdx.x] = INFINITY;
#pragma unroll 1
    for (int64_t at = 0; at < nearest_.k; ++at) heap_.clear(at);
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, NoValue) const {
    if (visit.is_fast && visit.t <= memory_.bound[visit.i])
      pass(visit.i, visit.j, root_of(visit.t));
    return {};
  }

  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, NoValue) const {
    pass(visit.i, visit.j, T(visit.root_t));
    return {};
  }

  HYPERBOLIC_DEVICE void merge(const Tile& tile) const {
    if constexpr (kRows == 1) thin_out();
    if (!heap_.keys) return;
    const int first = threadIdx.x * Shape::kColumns;
#pragma unroll 1
    for (int j = 0; j < tile.columns; j += 32) {
      unsigned& word = memory_.has_passed[(first + j) / 32];
#pragma unroll 1
      for (unsigned left = word; left; left &= left - 1) {
        const int column = j + __ffs(left) - 1;
        heap_.offer(nearest_.k, memory_.keys[first + column], tile.first_column + column);
        memory_.bound[threadIdx.x] = t_bound(heap_.keys[0]);
      }
      word = 0;
    }
  }

 private:
  HYPERBOLIC_DEVICE void pass(int i, int j, T key) const {
    const unsigned at = i * Shape::kColumns + j;
    memory_.keys[at] = key;
    atomicOr(&memory_.has_passed[at / 32], 1u << at % 32);
  }

  // In a tile of one row, a single thread offers all the pairs, and at first they all pass. So each
  // thread first drops its pair if k others in the tile are nearer.
  HYPERBOLIC_DEVICE void thin_out() const {
    unsigned& word = memory_.has_passed[threadIdx.x / 32];
    const bool has_passed = word >> threadIdx.x % 32 & 1;
    if (!has_passed) memory_.keys[threadIdx.x] = INFINITY;
    __syncthreads();
    int nearer = 0;
    if (has_passed) {
      const T key = memory_.keys[threadIdx.x];
#pragma unroll
      for (int j = 0; j < kPairs; ++j) nearer += memory_.keys[j] < key;
    }
    const unsigned kept = __ballot_sync(~0u, has_passed && nearer < nearest_.k);
    if (threadIdx.x % 32 == 0) word = kept;
    __syncthreads();
  }

  const Nearest& nearest_;
  Memory& memory_;
  Heap<T> heap_{};  // of this thread's row; its keys are in T, so float32 compares no doubles
};

HYPERBOLIC_CUDA_PAIR_OP(NearestCandidates, "nearest_candidates");

// A group of `lanes`, a power of two, divides a row's candidates among them. In each of k rounds it
// finds the nearest that comes after the previous round's.
__global__ __launch_bounds__(kThreads) void nearest_first_kernel(
    const __grid_constant__ NearestFirst p, int lanes) {
  // The groups beyond the last row repeat it, so that every shuffle has its whole warp.
  const int64_t mine = int64_t{blockIdx.x} * (kThreads / lanes) + threadIdx.x / lanes;
  const int64_t row = smaller(mine, p.rows() - 1);
  const int count = p.count(), k = p.k();
  Ranked<double> previous{-1, 0};
#pragma unroll 1
  for (int rank = 0; rank < k; ++rank) {
    Ranked<double> best{INFINITY, INT64_MAX};
    int best_slot = -1;
#pragma unroll 4
    for (int slot = threadIdx.x & (lanes - 1); slot < count; slot += lanes) {
      const Ranked<double> candidate = p.candidate(row, slot);
      if (previous < candidate && candidate < best) best = candidate, best_slot = slot;
    }
    previous = best;
#pragma unroll 1
    for (int step = lanes / 2; step > 0; step /= 2) {
      const Ranked<double> other{__shfl_xor_sync(~0u, previous.key, step),
                                 __shfl_xor_sync(~0u, previous.column, step)};
      if (other < previous) previous = other;
    }
    if (row == mine && best_slot >= 0 && !(previous < best)) p.write(row, best_slot, rank);
  }
}

static void launch_nearest_first(Arguments& arguments, const Context& context) {
  constexpr int kSlotsPerLane = 8;
  const NearestFirst p = read_op<NearestFirst>(arguments);
  require(p.count() <= INT32_MAX / 2, "candidates", "has too many columns");
  int lanes = 1;
  while (lanes < kWarp && lanes * kSlotsPerLane < p.count()) lanes *= 2;
  context.launch(nearest_first_kernel, divide_up(p.rows(), kThreads / lanes), p, lanes);
}

HYPERBOLIC_REGISTER(NearestFirst, "nearest_first", launch_nearest_first);

}  // namespace hyperbolic::cuda
