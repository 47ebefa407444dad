// The kernels "logsumexp", "logsumexp_finish" and "logsumexp_backward": an online softmax over each
// row's distances, and optionally over each column's. formulas/softmax.h defines its terms and its
// statistics, and reductions/softmax.h the steps. `cross_entropy` uses the first and the last too.
//
// Those two take x (B, N, D), y (B, M, D), c, geometry, squared, temperature, and the pairs to
// leave out of the softmaxes. These are named by excluded_starts, excluded, column_excluded_starts
// and column_excluded (targets/kept.h). With has_answers, each row also leaves out its right
// answer, which is its entry of target (B N), or without that the column of its own index.
//
// The forward kernel writes row_statistics and column_statistics. The backward one reads
// row_weights, column_weights and the `WeightScale`, and writes grad_x, grad_y and grad_c.
#pragma once

#include "layouts/padded.h"
#include "reductions/softmax.h"
#include "targets/kept.h"

namespace hyperbolic {

// Reads the statistics of one side, which are (B, 3 splits, points) in float64. They hold the
// minimum, the sum and the moment of each split.
static inline Array read_statistics(Arguments& arguments, const char* name, const Array& points,
                                    Presence presence) {
  const Array side =
      arguments.dense(name, {points.size[0], kAny, points.size[1]}, Dtype::kFloat64, presence);
  require(!side.given || (side.size[1] > 0 && side.size[1] % 3 == 0), name, "has the wrong shape");
  return side;
}

// Returns the softmax of one point over all its splits.
HYPERBOLIC_INLINE Softmax whole_softmax(const Array& side, int64_t segment, int64_t point,
                                        double temperature) {
  return merge_splits(side.size[1] / 3, temperature, [&](int64_t split) {
    return StoredStatistics(side, segment, 3 * split, point);
  });
}

// Both reductions have an array for the rows, and one for the columns if those have a softmax too.
struct SoftmaxSides : ReductionBase {
  Scalar temperature;
  Array rows, columns;

  void swap_sides() { std::swap(rows, columns); }
};

// This reduction writes each point's statistics.
struct SoftmaxStatistics : SoftmaxSides {
  void read(Arguments& arguments, const PairProblem& p) {
    temperature = arguments.scalar("temperature");
    rows = read_statistics(arguments, "row_statistics", p.x, kRequired);
    columns = read_statistics(arguments, "column_statistics", p.y, kOptional);
  }

  Splits splits() const { return {rows.size[1] / 3, columns.given ? columns.size[1] / 3 : 0}; }
};

// The right answer of a point of x, as one tile sees it.
template <class T>
struct alignas(2 * sizeof(T)) Answer {
  T weight;
  T place;  // its index among the tile's points of y, or -1 if it is not one of them
};

// This reduction weighs each pair by its term in its row, plus its term in its column. Its arrays
// are (B, 2, points), with each point's minimum value and the weight of the pair that has it. A
// right answer is in no softmax, and the array of x has a third row for the weights of those.
struct SoftmaxWeights : SoftmaxSides {
  static constexpr bool kHasGradient = true, kLeavesOut = true;
  bool has_answers, is_swapped = false;
  const int64_t* target;
  WeightScale lacking;

  void read(Arguments& arguments, const PairProblem& p) {
    has_answers = arguments.number("has_answers");
    temperature = arguments.scalar("temperature");
    rows = arguments.dense("row_weights", {p.segments, 2 + has_answers, p.x.size[1]}, p.x.dtype);
    columns = arguments.dense("column_weights", {p.segments, 2, p.y.size[1]}, p.x.dtype, kOptional);
    target = arguments.vector<const int64_t>("target", p.segments * p.x.size[1], kOptional);
    lacking.read(arguments, p.x);
  }

  void swap_sides() { SoftmaxSides::swap_sides(), is_swapped = !is_swapped; }

  HYPERBOLIC_INLINE double scale(int64_t) const { return lacking.get(); }

  // Returns the answer of a point of x, for a tile with `count` points of y from `first` on.
  template <class T>
  HYPERBOLIC_INLINE Answer<T> answer(int64_t segment, int64_t point, int64_t first,
                                     int count) const {
    if (!has_answers) return {0, -1};
    const Array& of_x = is_swapped ? columns : rows;
    const int64_t index = target ? target[segment * of_x.size[2] + point] : point;
    if (index < first || index >= first + count) return {0, -1};
    return {*of_x.at<T>(segment, 2, point), T(int(index - first))};
  }
};

template <class Reduction>
struct LogsumexpPass : PairOp<Padded, Kept, Reduction> {
  explicit LogsumexpPass(Arguments& arguments) : LogsumexpPass::PairOp(arguments, PairedWith::kY) {
    this->squared = arguments.number("squared");
    Kept& kept = this->target;
    const int64_t all_rows = this->segments * this->x.size[1];
    kept.rows.skipped = arguments.vector<const int64_t>("target", all_rows, kOptional);
    kept.skips_diagonal = arguments.number("has_answers") && !kept.rows.skipped;
    kept.columns.read(arguments, "column_excluded_starts", "column_excluded", this->y.size[1]);
  }
};

using Logsumexp = LogsumexpPass<SoftmaxStatistics>;
using LogsumexpBackward = LogsumexpPass<SoftmaxWeights>;

// The finishing step of `logsumexp`. It reads x for its shape and its dtype alone.
struct LogsumexpFinish {
  Array x, statistics;
  Scalar given_temperature;
  Array out, slopes;  // (B, N), in the dtype of x and in float64
  Array weights;      // (B, 2, N)

  explicit LogsumexpFinish(Arguments& arguments)
      : x(arguments.points("x", {kAny, kAny, kAny})),
        statistics(read_statistics(arguments, "row_statistics", x, kRequired)),
        given_temperature(arguments.scalar("temperature")),
        out(arguments.dense("out", {1, x.size[0], x.size[1]}, x.dtype)),
        slopes(arguments.dense("slopes", {1, x.size[0], x.size[1]}, Dtype::kFloat64)),
        weights(arguments.dense("row_weights", {x.size[0], 2, x.size[1]}, x.dtype)) {}

  template <class T>
  HYPERBOLIC_INLINE void finish_row(int64_t segment, int64_t row) const {
    const double temperature = checked_temperature(given_temperature.at(0));
    const Softmax softmax = whole_softmax(statistics, segment, row, temperature);
    const double sum = softmax.sums.sum, nearest = softmax.minimum / temperature;
    *out.at<T>(0, segment, row) = T(::log(sum) - nearest);
    *slopes.at<double>(0, segment, row) =
        sum == 0 ? 0 : (nearest + softmax.mean_excess()) / temperature;
    *weights.at<T>(segment, 0, row) = T(softmax.minimum);
    *weights.at<T>(segment, 1, row) = sum == 0 ? 0 : T(-1 / (sum * temperature));
  }
};

}  // namespace hyperbolic
