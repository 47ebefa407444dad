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

// What the backward pass knows of a point within one tile.
template <class T>
struct alignas(16) PointWeights {
  T minimum;     // the least value in its softmax
  T of_softmax;  // the weight of the pair that has that value
  T of_answer;   // the weight of its pair with its right answer
  T answer;      // that answer's index in the tile, or -1 if it is not there
};

// This reduction weighs each pair by its term in its row, plus its term in its column. A right
// answer is in neither, and has a weight of its own. The arrays are (B, 2, points), or (B, 3, N)
// for rows that have answers, with the first members of `PointWeights`.
struct SoftmaxWeights : SoftmaxSides {
  static constexpr bool kHasGradient = true, kLeavesOut = true;
  const int64_t* target;
  WeightScale lacking;

  void read(Arguments& arguments, const PairProblem& p) {
    const int64_t members = arguments.number("has_answers") ? 3 : 2;
    temperature = arguments.scalar("temperature");
    rows = arguments.dense("row_weights", {p.segments, members, p.x.size[1]}, p.x.dtype);
    columns = arguments.dense("column_weights", {p.segments, 2, p.y.size[1]}, p.x.dtype, kOptional);
    target = arguments.vector<const int64_t>("target", p.segments * p.x.size[1], kOptional);
    lacking.read(arguments, p.x);
  }

  HYPERBOLIC_INLINE double scale(int64_t) const { return lacking.at(temperature); }

  // Reads a point of one side, for a tile with `count` points of the other side from `first` on.
  template <class T>
  HYPERBOLIC_INLINE PointWeights<T> point(const Array& side, int64_t segment, int64_t index,
                                          int64_t first, int64_t count) const {
    const T* const at = side.at<T>(segment, 0, index);
    PointWeights<T> weights{at[0], at[side.stride[1]], 0, -1};
    if (side.size[1] == 2) return weights;
    const int64_t answer = target ? target[segment * side.size[2] + index] : index;
    weights.of_answer = at[2 * side.stride[1]];
    if (answer >= first && answer < first + count) weights.answer = T(int(answer - first));
    return weights;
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
    *weights.at<T>(segment, 1, row) = sum == 0 ? 0 : T(-1 / sum);
  }
};

}  // namespace hyperbolic
