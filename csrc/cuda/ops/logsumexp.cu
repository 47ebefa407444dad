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

// Keeps the weights of a tile's rows and columns in shared memory, and weighs each pair by them.
template <class T, class Shape>
class Reducer<SoftmaxWeights, T, Shape> : public ReducerBase {
 public:
  struct Memory {
    PointWeights<T> rows[Shape::kRows], columns[Shape::kColumns];
  };

  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const SoftmaxWeights& sides, Memory& memory)
      : sides_(sides), memory_(memory), rate_(exponent_rate<T>(sides.temperature.at(0))) {}

  HYPERBOLIC_DEVICE void start(const Rows& rows) { rows_ = &rows; }

  // The first threads read the columns' weights, and the next ones those of the rows.
  HYPERBOLIC_DEVICE void enter(const Tile& tile) const {
    static_assert(Shape::kRows + Shape::kColumns <= kThreads);
    const int j = threadIdx.x, i = j - Shape::kColumns;
    constexpr PointWeights<T> kNoPoint{0, 0, 0, -1};
    if (i < 0) {
      memory_.columns[j] = sides_.columns.given && j < tile.columns
                               ? sides_.point<T>(sides_.columns, rows_->segment,
                                                 tile.first_column + j, rows_->first, rows_->count)
                               : kNoPoint;
    } else if (i < Shape::kRows) {
      memory_.rows[i] = sides_.rows.given && i < rows_->count
                            ? sides_.point<T>(sides_.rows, rows_->segment, rows_->first + i,
                                              tile.first_column, tile.columns)
                            : kNoPoint;
    }
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, bool is_kept) const {
    return {0, weight_of(visit.i, visit.j, visit.value, is_kept)};
  }

  // The value is rounded to T, as it was in the forward pass.
  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, bool is_kept) const {
    return {0, weight_of(visit.i, visit.j, T(visit.value), is_kept)};
  }

 private:
  // Either side may be x, whose points have the answers.
  HYPERBOLIC_DEVICE T weight_of(int i, int j, T value, bool is_kept) const {
    const PointWeights<T> row = memory_.rows[i], column = memory_.columns[j];
    const T of_softmaxes = softmax_weight(value, row.minimum, row.of_softmax, rate_) +
                           softmax_weight(value, column.minimum, column.of_softmax, rate_);
    const T of_answer = row.answer == j ? row.of_answer : column.answer == i ? column.of_answer : 0;
    return is_kept ? of_softmaxes : of_answer;
  }

  const SoftmaxWeights& sides_;
  Memory& memory_;
  const T rate_;
  const Rows* rows_;
};

// Each thread finishes one row.
template <class T>
__global__ __launch_bounds__(kThreads) void logsumexp_kernel(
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
