// What the ops that take a softmax share. formulas/softmax.h defines the statistics, and
// cpu/softmax.h and cuda/softmax.h compute them.
//
// A forward pass has two steps. The pass over the pairs leaves each point's statistics, for each
// split. A finishing step then merges those in float64, and writes the point's result, its
// derivative in the temperature (its slope), and its weights. The weights are what the backward
// pass needs of a point if the result's gradient is 1.
#pragma once

#include "formulas/softmax.h"
#include "reductions/reduction.h"

namespace hyperbolic {

// The place of one point's statistics in the caller's float64 array. They lie in one column of
// three consecutive rows, so the statistics of the next points follow each.
struct StoredStatistics {
  double *minimum, *sum, *moment;

  HYPERBOLIC_INLINE StoredStatistics(const Array& array, int64_t batch, int64_t first_row,
                                     int64_t point)
      : minimum(array.at<double>(batch, first_row, point)),
        sum(minimum + array.stride[1]),
        moment(minimum + 2 * array.stride[1]) {}

  HYPERBOLIC_INLINE void set(double new_minimum, const Statistics<double>& sums) const {
    *minimum = new_minimum, *sum = sums.sum, *moment = sums.moment;
  }

  HYPERBOLIC_INLINE Softmax get() const { return {*minimum, {*sum, *moment}}; }
};

// Returns the softmax of a whole row, given the `StoredStatistics` of each split as
// `stored(split)`.
template <class Stored>
HYPERBOLIC_INLINE Softmax merge_splits(int64_t splits, double temperature, Stored stored) {
  Softmax whole = stored(0).get();
  for (int64_t split = 1; split < splits; ++split) {
    whole = whole.merged(stored(split).get(), exponent_rate<double>(temperature));
  }
  return whole;
}

// What some points add to a loss.
struct Totals {
  double loss, slope;
  double count;  // of the rows, or the trees, that a mean is taken over

  HYPERBOLIC_INLINE void operator+=(const Totals& other) {
    loss += other.loss, slope += other.slope, count += other.count;
  }
};

// Where a finishing step writes a loss. It reads the arguments reduction, loss and slopes.
struct LossResults {
  bool is_reduced, is_mean;
  // If the loss is not reduced, each of these is (segments, points) in float64. Otherwise `loss` is
  // one number in the points' dtype, and `slopes` holds its slope and then the mean's 1 / count.
  Array loss, slopes;

  void read(Arguments& arguments, const Array& x) {
    const char* const reduction = arguments.text("reduction");
    is_mean = strcmp(reduction, "mean") == 0;
    is_reduced = is_mean || strcmp(reduction, "sum") == 0;
    require(is_reduced || strcmp(reduction, "none") == 0, "reduction", "is unknown");
    const Sizes points{1, x.size[0], x.size[1]};
    loss = is_reduced ? arguments.dense("loss", {1, 1, 1}, x.dtype)
                      : arguments.dense("loss", points, Dtype::kFloat64);
    slopes = arguments.dense("slopes", is_reduced ? Sizes{1, 1, 2} : points, Dtype::kFloat64);
  }

  // Stores a point's results, if they are wanted, and returns them.
  HYPERBOLIC_INLINE Totals set(int64_t segment, int64_t point, const Totals& results) const {
    if (is_reduced) return results;
    *loss.at<double>(0, segment, point) = results.loss;
    *slopes.at<double>(0, segment, point) = results.slope;
    return results;
  }

  // Adds to what `set` has stored, and returns what was added.
  HYPERBOLIC_INLINE Totals add(int64_t segment, int64_t point, const Totals& more) const {
    if (is_reduced) return more;
    *loss.at<double>(0, segment, point) += more.loss;
    *slopes.at<double>(0, segment, point) += more.slope;
    return more;
  }

  // Stores a reduced loss. A mean over nothing is `empty_mean`, and has no gradient.
  template <class T>
  HYPERBOLIC_INLINE void set_total(const Totals& totals, double empty_mean) const {
    const bool is_empty = is_mean && totals.count == 0;
    const double factor = is_empty ? 0 : is_mean ? 1 / totals.count : 1;
    *loss.at<T>(0, 0) = T(is_empty ? empty_mean : totals.loss * factor);
    *slopes.at<double>(0, 0, 0) = totals.slope * factor;
    *slopes.at<double>(0, 0, 1) = factor;
  }
};

// The factor that the weights of a backward pass lack. It reads the arguments grad and slopes,
// which are a reduced loss's gradient and its `LossResults::slopes`. They are None if the caller
// has multiplied each point's weights by its own gradient.
struct WeightScale {
  const void* grad;
  const double* slopes;
  bool is_single;

  void read(Arguments& arguments, const Array& x) {
    grad = arguments.dense("grad", {1, 1, 1}, x.dtype, kOptional).data;
    slopes = arguments.vector<const double>("slopes", 2, grad ? kRequired : kOptional);
    is_single = x.dtype == Dtype::kFloat32;
  }

  HYPERBOLIC_INLINE double get() const {
    if (!grad) return 1;
    return slopes[1] *
           (is_single ? *static_cast<const float*>(grad) : *static_cast<const double*>(grad));
  }
};

}  // namespace hyperbolic
