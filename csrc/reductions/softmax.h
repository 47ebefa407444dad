// Where the reductions that take a softmax keep their results. formulas/softmax.h defines the
// statistics, and cpu/softmax.h and cuda/softmax.h compute them.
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
};

}  // namespace hyperbolic
