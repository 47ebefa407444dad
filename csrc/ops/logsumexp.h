// The kernels "logsumexp" and "logsumexp_backward": an online softmax over each row's distances,
// and optionally over each column's. formulas/softmax.h defines its terms and its statistics.
//
// Both take x (B, N, D), y (B, M, D), c, geometry, squared, temperature, and the pairs to leave
// out: skipped, excluded_starts, excluded, column_excluded_starts and column_excluded
// (targets/kept.h). The forward kernel updates row_statistics and column_statistics. The backward
// one reads row_weights and column_weights, and writes grad_x, grad_y and grad_c.
#pragma once

#include "formulas/softmax.h"
#include "layouts/padded.h"
#include "reductions/reduction.h"
#include "targets/kept.h"

namespace hyperbolic {

// Both reductions have an array for the rows, and one for the columns if those have a softmax too.
struct SoftmaxSides : ReductionBase {
  Scalar temperature;
  Array rows, columns;

  void swap_sides() { std::swap(rows, columns); }
};

// This reduction updates each point's statistics. Its arrays are (B, 3 splits, points) in float64,
// with the minimum, the sum and the moment of each split. The caller merges the splits.
struct SoftmaxStatistics : SoftmaxSides {
  void read(Arguments& arguments, const PairProblem& p) {
    const auto read_side = [&](const char* name, int64_t points, Presence presence) {
      const Array side =
          arguments.dense(name, {p.segments, kAny, points}, Dtype::kFloat64, presence);
      require(!side.given || (side.size[1] > 0 && side.size[1] % 3 == 0), name,
              "has the wrong shape");
      return side;
    };
    rows = read_side("row_statistics", p.x.size[1], kRequired);
    columns = read_side("column_statistics", p.y.size[1], kOptional);
  }

  Splits splits() const { return {rows.size[1] / 3, columns.given ? columns.size[1] / 3 : 0}; }
};

// The place of one point's statistics in such an array. Those of the next points follow each.
struct StoredStatistics {
  double *minimum, *sum, *moment;

  HYPERBOLIC_INLINE StoredStatistics(const Array& side, int64_t segment, int64_t split,
                                     int64_t point)
      : minimum(side.at<double>(segment, 3 * split, point)),
        sum(minimum + side.stride[1]),
        moment(minimum + 2 * side.stride[1]) {}
};

// This reduction weighs each pair by its term in its row, plus its term in its column. Its arrays
// are (B, 2, points), with each point's minimum value and the weight of the pair that has it.
struct SoftmaxWeights : SoftmaxSides {
  static constexpr bool kHasGradient = true, kLeavesOut = true;

  void read(Arguments& arguments, const PairProblem& p) {
    rows = arguments.dense("row_weights", {p.segments, 2, p.x.size[1]}, p.x.dtype);
    columns = arguments.dense("column_weights", {p.segments, 2, p.y.size[1]}, p.x.dtype, kOptional);
  }
};

template <class Reduction>
struct LogsumexpPass : PairOp<Padded, Kept, Reduction> {
  explicit LogsumexpPass(Arguments& arguments) : LogsumexpPass::PairOp(arguments, PairedWith::kY) {
    this->squared = arguments.number("squared");
    this->reduction.temperature = arguments.scalar("temperature");
    Kept& kept = this->target;
    const int64_t all_rows = this->segments * this->x.size[1];
    kept.rows.skipped = arguments.vector<const int64_t>("skipped", all_rows, kOptional);
    kept.columns.read(arguments, "column_excluded_starts", "column_excluded", this->y.size[1]);
  }
};

using Logsumexp = LogsumexpPass<SoftmaxStatistics>;
using LogsumexpBackward = LogsumexpPass<SoftmaxWeights>;

}  // namespace hyperbolic
