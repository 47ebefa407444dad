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

// A thread takes one candidate, and counts those of its row that are nearer. Most threads soon
// reach k, and stop.
__global__ __launch_bounds__(kThreads) void nearest_first_kernel(
    const __grid_constant__ NearestFirst p) {
  constexpr int kPerTrip = 8;  // So many loads are in flight before the count is tested.
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t row = at / p.count(), slot = at - row * p.count();
  if (row >= p.rows()) return;
  const Ranked<double> mine = p.candidate(row, slot);
  int rank = 0;
#pragma unroll 1
  for (int64_t first = 0; first < p.count() && rank < p.k(); first += kPerTrip) {
#pragma unroll
    for (int n = 0; n < kPerTrip; ++n)
      rank += p.candidate(row, first + n < p.count() ? first + n : slot) < mine;
  }
  if (rank < p.k()) p.write(row, slot, rank);
}

static void launch_nearest_first(Arguments& arguments, const Context& context) {
  const NearestFirst p = read_op<NearestFirst>(arguments);
  context.launch(nearest_first_kernel, divide_up(p.x.elements(), kThreads), p);
}

HYPERBOLIC_REGISTER(NearestFirst, "nearest_first", launch_nearest_first);

}  // namespace hyperbolic::cuda
