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
    Answer<T> answers[Shape::kColumns];  // of the rows, or of the columns if the sides are swapped
  };

  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const SoftmaxWeights& sides, Memory& memory)
      : sides_(sides), memory_(memory), rate_(exponent_rate<T>(sides.temperature.at(0))) {}

  HYPERBOLIC_DEVICE void start(const Rows& rows) {
    rows_ = &rows;
    if (threadIdx.x < Shape::kRows)
      memory_.rows[threadIdx.x] = read_point(sides_.rows, rows.first, rows.count);
  }

  // The first threads read the columns, and the others the answers.
  HYPERBOLIC_DEVICE void enter(const Tile& tile) const {
    static_assert(Shape::kRows <= Shape::kColumns && 2 * Shape::kColumns <= kThreads);
    const int at = threadIdx.x - Shape::kColumns;
    const bool is_swapped = sides_.is_swapped;
    if (at < 0) {
      memory_.columns[threadIdx.x] = read_point(sides_.columns, tile.first_column, tile.columns);
    } else if (at < (is_swapped ? tile.columns : rows_->count)) {
      memory_.answers[at] = sides_.answer<T>(
          rows_->segment, (is_swapped ? tile.first_column : rows_->first) + at,
          is_swapped ? rows_->first : tile.first_column, is_swapped ? rows_->count : tile.columns);
    }
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    const T of_softmaxes = weight_of(visit.i, visit.j, visit.value);
    return {0, is_kept ? of_softmaxes : left_out_weight(visit.i, visit.j)};
  }

  // The value is rounded to T, as it was in the forward pass.
  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, bool is_kept) const {
    return {0, is_kept ? weight_of(visit.i, visit.j, T(visit.value))
                       : left_out_weight(visit.i, visit.j)};
  }

 private:
  // Reads this thread's point, among the `count` points from `first` on.
  HYPERBOLIC_DEVICE PointWeight read_point(const Array& weights, int64_t first, int count) const {
    if (!weights.given || int(threadIdx.x) >= count) return {0, 0};
    const int64_t point = first + threadIdx.x;
    return {*weights.at<T>(rows_->segment, 0, point), *weights.at<T>(rows_->segment, 1, point)};
  }

  HYPERBOLIC_DEVICE T weight_of(int i, int j, T value) const {
    const PointWeight row = memory_.rows[i], column = memory_.columns[j];
    return softmax_weight(value, row.minimum, row.weight, rate_) +
           softmax_weight(value, column.minimum, column.weight, rate_);
  }

  // Returns the weight of a pair that the softmaxes leave out, which is 0 unless it is an answer.
  HYPERBOLIC_DEVICE T left_out_weight(int i, int j) const {
    const Answer<T> answer = memory_.answers[sides_.is_swapped ? j : i];
    return answer.place == (sides_.is_swapped ? i : j) ? answer.weight : 0;
  }

  const SoftmaxWeights& sides_;
  Memory& memory_;
  const T rate_;
  const Rows* rows_;
};

// Each thread finishes one row.
template <class T>
__global__ __launch_bounds__(kThreads, kBlocksOfFinish) void logsumexp_kernel(
    const __grid_constant__ LogsumexpFinish p) {
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x, rows = p.x.size[1];
  if (at < p.x.size[0] * rows) p.finish_row<T>(at / rows, at % rows);
}

static void launch_logsumexp_finish(Arguments& arguments, const Context& context) {
  const auto p = read_op<LogsumexpFinish>(arguments);
  context.launch(p.x.dtype == Dtype::kFloat32 ? logsumexp_kernel<float> : logsumexp_kernel<double>,
                 divide_up(p.x.size[0] * p.x.size[1], kThreads), p);
}

HYPERBOLIC_CUDA_PAIR_OP(Logsumexp, "logsumexp");
HYPERBOLIC_REGISTER(LogsumexpFinish, "logsumexp_finish", launch_logsumexp_finish);
HYPERBOLIC_CUDA_PAIR_OP(LogsumexpBackward, "logsumexp_backward");

}  // namespace hyperbolic::cuda
