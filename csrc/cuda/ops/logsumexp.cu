// `logsumexp` and its backward pass in CUDA. ops/logsumexp.h has their arguments,
// formulas/softmax.h the mathematics, and cuda/sweep.h the kernel that calls these reducers.
// reductions/reduction.h says when it calls each of their steps.
#include "cuda/launch_pairs.h"
#include "cuda/softmax.h"
#include "cuda/targets/kept.h"
#include "ops/logsumexp.h"

namespace hyperbolic::cuda {

// Hands the pairs that are kept to the softmax of the block's rows, and stores its statistics.
template <class T, class Shape>
class Reducer<SoftmaxStatistics, T, Shape> : public ReducerBase {
 public:
  using Memory = typename RunningSoftmax<T, Shape>::Memory;

  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const SoftmaxStatistics& sides, Memory& memory)
      : sides_(sides), softmax_(memory, exponent_rate<T>(sides.temperature.at(0))) {}

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    softmax_.set(visit.i, visit.j, is_kept && visit.is_fast ? visit.value : T(INFINITY));
    return {};
  }

  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, bool is_kept) const {
    if (is_kept) softmax_.set(visit.i, visit.j, T(visit.value));
    return {};
  }

  HYPERBOLIC_DEVICE void merge(const Tile&) { softmax_.merge(); }

  HYPERBOLIC_DEVICE void finish(const Rows& rows) const {
    softmax_.finish(rows.count, [&](T minimum, Statistics<double> total) {
      const StoredStatistics to(sides_.rows, rows.segment, 3 * rows.split,
                                rows.first + threadIdx.x);
      to.set(minimum, total);
    });
  }

 private:
  const SoftmaxSides& sides_;
  RunningSoftmax<T, Shape> softmax_;
};

// Keeps the minimum and the weight of each of a tile's rows and columns in shared memory, and
// weighs each pair by them. A point's weight is that of its nearest pair.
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
