// The online softmax on the CPU, for the reducers that keep the statistics of formulas/softmax.h.
#pragma once

#include "cpu/elementary.h"
#include "cpu/tile.h"
#include "reductions/softmax.h"

namespace hyperbolic {
namespace {

// Adds each column of a tile of `values` to that column's statistics, of which `stored` are the
// first. A value is infinite for a pair that is left out. Each column has a lane, so no sum runs
// across a vector. The rows are served by passing the transposed tile.
template <class T>
__attribute__((noinline)) void add_to_statistics(const T* values, const Tile& tile, T rate,
                                                 const StoredStatistics stored) {
  const int rows = tile.rows.count;
  for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
    const int lanes = smaller<int>(kLanes<T>, tile.columns.count - j);
    T old_minimum[kLanes<T>] = {};
    for (int lane = 0; lane < lanes; ++lane) old_minimum[lane] = stored.minimum[j + lane];

    Vec<T> new_minimum = load(old_minimum);
    for (int i = 0; i < rows; ++i) new_minimum = minimum(load(values + i * kTile + j), new_minimum);
    Statistics<Vec<T>> added{0, 0};
    for (int i = 0; i < rows; ++i) {
      added.add(SoftmaxTerm<Vec<T>>(load(values + i * kTile + j) - new_minimum, rate));
    }

    const SoftmaxTerm<Vec<T>> rescaling(load(old_minimum) - new_minimum, rate);
    for (int lane = 0; lane < lanes; ++lane) {
      const Statistics<double> before =
          Statistics<double>{stored.sum[j + lane], stored.moment[j + lane]}.rescaled(
              rescaling.weight.raw[lane], rescaling.exponent.raw[lane]);
      stored.minimum[j + lane] = new_minimum.raw[lane];
      stored.sum[j + lane] = before.sum + added.sum.raw[lane];
      stored.moment[j + lane] = before.moment + added.moment.raw[lane];
    }
  }
}

}  // namespace
}  // namespace hyperbolic
