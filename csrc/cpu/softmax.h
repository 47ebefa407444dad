// The online softmax on the CPU, for the reducers that keep the statistics of formulas/softmax.h,
// and what the launchers need before and after the pairs. reductions/softmax.h explains the steps.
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

#if HYPERBOLIC_SET == 0
// Makes every split's statistics those of no pairs. A split has so many `rows` of the array, and
// the first of them has the minima.
template <class T>
void clear_statistics(const Array& statistics, int rows) {
  for_each_row<double>(statistics, [&](double* values, int64_t, int64_t row) {
    std::fill_n(values, statistics.size[2], row % rows == 0 ? kNoMinimum<T> : 0);
  });
}

// Runs a finishing step for `count` points on all threads, and returns the sum of its results.
// `step` takes a `Span` of points, and reads so many `elements` for each. The spans do not depend
// on the number of threads, so neither does the sum.
template <class Step>
Totals add_up(const Context& context, int64_t count, int64_t elements, Step step) {
  const int64_t length = divide_up(kLeastRowCostPerThread, elements + 2 * kRowCost);
  std::vector<Totals> of_spans(divide_up(count, length));
  const int64_t spans = of_spans.size(), workers = threads_for(context, spans);
  run_in_parallel(context, int(workers), [&](int64_t worker) {
    for (int64_t at = spans * worker / workers; at < spans * (worker + 1) / workers; ++at) {
      of_spans[at] = step(Span{at * length, smaller(length, count - at * length)});
    }
  });
  Totals totals{};
  for (const Totals& of_span : of_spans) totals += of_span;
  return totals;
}

// Does as `add_up` for a batch of segments with so many `points` each, by `step(segment, point)`.
template <class Step>
Totals add_up_batch(const Context& context, int64_t segments, int64_t points, int64_t elements,
                    Step step) {
  return add_up(context, segments * points, elements, [&](Span span) {
    Totals totals{};
    for (int64_t at = span.start; at < span.start + span.count; ++at) {
      totals += step(at / points, at % points);
    }
    return totals;
  });
}
#endif

}  // namespace
}  // namespace hyperbolic
