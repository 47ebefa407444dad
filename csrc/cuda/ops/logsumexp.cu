// `logsumexp` and its backward pass in CUDA. ops/logsumexp.h has their arguments,
// formulas/softmax.h the mathematics, and cuda/sweep.h the kernel that calls these reducers.
#include <float.h>

#include "cuda/launch_pairs.h"
#include "cuda/targets/kept.h"
#include "ops/logsumexp.h"

namespace hyperbolic::cuda {

// Keeps the statistics of a block's rows. Several threads share each row, and each keeps running
// statistics of some of its columns in every tile. They merge those after the last tile.
template <class T, class Shape>
class Reducer<SoftmaxStatistics, T, Shape> : public ReducerBase {
  static constexpr int kLanes = kThreads / Shape::kRows, kEach = Shape::kColumns / kLanes;
  static constexpr T kNoMinimum = kIsSingle<T> ? FLT_MAX : DBL_MAX;

 public:
  struct Memory {
    // This is infinite for a pair that is left out. The spare columns avoid bank conflicts.
    T values[Shape::kRows][Shape::kColumns + (Shape::kRows > 1 ? kLanes : 0)];
    // Each thread's running minimum would spill on sm_120 if it were kept in a register.
    T minimum[kThreads];
    Statistics<T> statistics[kThreads];
  };

  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const SoftmaxStatistics& sides, Memory& memory)
      : sides_(sides), memory_(memory), rate_(exponent_rate<T>(sides.temperature.at(0))) {
    memory_.minimum[threadIdx.x] = kNoMinimum;
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    memory_.values[visit.i][visit.j] = is_kept && visit.is_fast ? visit.value : T(INFINITY);
    return {};
  }

  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, bool is_kept) const {
    if (is_kept) memory_.values[visit.i][visit.j] = T(visit.value);
    return {};
  }

  HYPERBOLIC_DEVICE void merge(const Tile&) {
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
    sum_ = {before.sum, sum_.excess * rescaling.weight};
    moment_ = {before.moment, moment_.excess * rescaling.weight};
    sum_.add(added.sum);
    moment_.add(added.moment);
  }

  HYPERBOLIC_DEVICE void finish(const Rows& rows) const {
    memory_.statistics[threadIdx.x] = {sum_.total, moment_.total};
    __syncthreads();
    if (int(threadIdx.x) >= rows.count) return;
    const int first = threadIdx.x * kLanes;
    T minimum = kNoMinimum;
    for (int lane = first; lane < first + kLanes; ++lane)
      minimum = smaller(memory_.minimum[lane], minimum);
    double sum = 0, moment = 0;
#pragma unroll 1
    for (int lane = first; lane < first + kLanes; ++lane) {
      const SoftmaxTerm<T> rescaling(memory_.minimum[lane] - minimum, rate_);
      const Statistics<T> part =
          memory_.statistics[lane].rescaled(rescaling.weight, rescaling.exponent);
      sum += part.sum, moment += part.moment;
    }
    const StoredStatistics to(sides_.rows, rows.segment, rows.split, rows.first + threadIdx.x);
    *to.minimum = minimum, *to.sum = sum, *to.moment = moment;
  }

 private:
  const SoftmaxSides& sides_;
  Memory& memory_;
  const T rate_;
  CompensatedSum<T> sum_, moment_;
};

// Keeps the minimum and the weight of each of a tile's rows and columns in shared memory, and
// weighs each pair by them.
template <class T, class Shape>
class Reducer<SoftmaxWeights, T, Shape> : public ReducerBase {
  struct alignas(2 * sizeof(T)) PointWeight {
    T minimum, weight;
  };

 public:
  struct Memory {
    PointWeight rows[Shape::kRows], columns[Shape::kColumns];
  };

  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const SoftmaxWeights& sides, Memory& memory)
      : sides_(sides), memory_(memory), rate_(exponent_rate<T>(sides.temperature.at(0))) {}

  HYPERBOLIC_DEVICE void start(const Rows& rows) {
    segment_ = rows.segment;
    if (threadIdx.x < Shape::kRows)
      memory_.rows[threadIdx.x] = read_point(sides_.rows, rows.first, rows.count);
  }

  HYPERBOLIC_DEVICE void enter(const Tile& tile) const {
    if (threadIdx.x < Shape::kColumns)
      memory_.columns[threadIdx.x] = read_point(sides_.columns, tile.first_column, tile.columns);
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    return {0, weight_of(visit.i, visit.j, is_kept ? visit.value : T(INFINITY))};
  }

  // The value is rounded to T, as it was in the forward pass.
  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, bool is_kept) const {
    return {0, is_kept ? weight_of(visit.i, visit.j, T(visit.value)) : 0};
  }

 private:
  // Reads this thread's point, among the `count` points from `first` on.
  HYPERBOLIC_DEVICE PointWeight read_point(const Array& weights, int64_t first, int count) const {
    if (!weights.given || int(threadIdx.x) >= count) return {0, 0};
    const int64_t point = first + threadIdx.x;
    return {*weights.at<T>(segment_, 0, point), *weights.at<T>(segment_, 1, point)};
  }

  HYPERBOLIC_DEVICE T weight_of(int i, int j, T value) const {
    const PointWeight row = memory_.rows[i], column = memory_.columns[j];
    return softmax_weight(value, row.minimum, row.weight, rate_) +
           softmax_weight(value, column.minimum, column.weight, rate_);
  }

  const SoftmaxSides& sides_;
  Memory& memory_;
  const T rate_;
  int64_t segment_;
};

HYPERBOLIC_CUDA_PAIR_OP(Logsumexp, "logsumexp");
HYPERBOLIC_CUDA_PAIR_OP(LogsumexpBackward, "logsumexp_backward");

}  // namespace hyperbolic::cuda
