// Cuts a pairwise op into jobs, and sorts the jobs into rounds in which no two write to the same
// point.
//
// Each side of a segment is cut into panels, and a job is one panel of rows against one of columns.
// A point's gradient gets its additions in the order of the rounds, whichever thread makes them. So
// results repeat exactly, and the threads need neither atomics nor copies of a large gradient.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/context.h"
#include "reductions/reduction.h"

namespace hyperbolic {

class Schedule {
 public:
  std::vector<PairJob> jobs;  // sorted by round, with the largest first in each
  int threads;
  int64_t most_rows = 0;  // of any job
  // A side that is too short to divide among the threads gets this many copies of its gradient, or
  // uses this many of the reduction's partial results.
  int splits = 1;
  bool x_is_shorter = false;

  // `counts` has the number of rows of each segment. The next two parameters are the reduction's.
  Schedule(const PairProblem& p, const std::vector<int64_t>& counts, Splits allocated,
           bool ignores_order, int available_threads)
      : p_(p), allocated_(allocated) {
    double total = 0;
    for (const int64_t rows : counts) total += cost(rows, p.column_count(rows));
    threads =
        int(std::clamp<double>(total / kLeastPairCostPerThread, 1, std::max(available_threads, 1)));
    for (int64_t s = 0; s < p.segments; ++s) {
      const int64_t rows = counts[s], columns = p.column_count(rows);
      if (rows == 0 || columns == 0) continue;
      // This is the number of threads that the segment's part of the cost should keep busy.
      const int64_t workers = std::max(std::ceil(cost(rows, columns) / total * threads - 0.25), 1.);
      if (ignores_order)
        add_unordered(s, rows, columns, workers);
      else if (p.is_symmetric())
        add_triangle(s, rows, workers);
      else
        add_rectangle(s, rows, columns, workers);
    }
    std::stable_sort(jobs.begin(), jobs.end(), [this](const PairJob& a, const PairJob& b) {
      return a.round != b.round ? a.round < b.round : size(a) > size(b);
    });
  }

 private:
  // Returns a rough cost in multiply-adds, including the formulas of each pair and the copying of
  // each point.
  double cost(int64_t rows, int64_t columns) const {
    return (double(rows) * columns + 16. * (rows + columns)) * (p_.width() + 24);
  }

  int64_t size(const PairJob& job) const {
    const bool is_triangle = p_.is_symmetric() && job.rows.start == job.columns.start;
    return job.rows.count * job.columns.count / (is_triangle ? 2 : 1);
  }

  // Returns enough panels for each to fit the cache, rounded up to a multiple of `multiple`. No
  // panel is smaller than a tile.
  int64_t panel_count(int64_t points, int64_t multiple) const {
    const int64_t most = std::clamp<int64_t>(kPanelElements / (p_.width() + 1) + kTile,
                                             kShortestPanel, kLongestPanel);
    const int64_t wanted = divide_up(divide_up(points, most), multiple) * multiple;
    return std::min(wanted, divide_up(points, kTile));
  }

  static Span panel(int64_t points, int64_t panels, int64_t index) {
    const int64_t tiles = divide_up(points, kTile), start = tiles * index / panels * kTile;
    const int64_t end = tiles * (index + 1) / panels * kTile;
    return {start, std::min(end, points) - start};
  }

  void add(const PairJob& job) {
    jobs.push_back(job);
    most_rows = std::max(most_rows, job.rows.count);
  }

  // Schedules a symmetric segment. Panel i meets panel j in round i + j, as in a round-robin
  // tournament.
  void add_triangle(int64_t segment, int64_t points, int64_t workers) {
    const int64_t panels = panel_count(points, workers > 1 ? 2 * workers : 1);
    for (int64_t j = 0; j < panels; ++j) {
      for (int64_t i = 0; i <= j; ++i) {
        const int64_t round = (i + j) % panels;
        add({segment, panel(points, panels, i), panel(points, panels, j), round, 0, round == 0,
             round == 0});
      }
    }
  }

  // Schedules two different sets. The side with `many` panels is dealt out in groups, with one
  // panel for each split, and each round pairs every panel of the side with `few` with another
  // group. If nothing is summed, the rounds only keep the threads on the same columns.
  void add_rectangle(int64_t segment, int64_t rows, int64_t columns, int64_t workers) {
    const int64_t row_panels = panel_count(rows, workers),
                  column_panels = panel_count(columns, workers);
    x_is_shorter = row_panels < column_panels;
    const auto [few, many] = std::minmax(row_panels, column_panels);
    const bool has_sums = p_.needs_gradient() || allocated_.of_rows > 0;
    if (has_sums) splits = int(std::min(divide_up(workers, few), many));
    const int64_t limit = x_is_shorter ? allocated_.of_rows : allocated_.of_columns;
    if (limit > 0) splits = int(std::min<int64_t>(splits, limit));
    const int64_t groups = divide_up(many, splits), rounds = std::max(few, groups);
    // Returns the earliest of the `count` rounds from `start` on, which may wrap around to 0.
    const auto first_of = [=](int64_t start, int64_t count) {
      return start + count > rounds ? 0 : start;
    };
    for (int64_t i = 0; i < row_panels; ++i) {
      for (int64_t j = 0; j < column_panels; ++j) {
        const int64_t in_few = x_is_shorter ? i : j, in_many = x_is_shorter ? j : i;
        const int64_t group = in_many / splits;
        const int64_t round = has_sums ? (in_few + group) % rounds : j / workers;
        const bool sets_few = round == first_of(in_few, groups),
                   sets_many = round == first_of(group, few);
        add({segment, panel(rows, row_panels, i), panel(columns, column_panels, j), round,
             int(in_many % splits), x_is_shorter ? sets_few : sets_many,
             x_is_shorter ? sets_many : sets_few});
      }
    }
  }

  // Schedules a reduction that ignores the order of the columns. In each round, each of a row's
  // splits meets one panel of them.
  void add_unordered(int64_t segment, int64_t rows, int64_t columns, int64_t workers) {
    const int64_t row_panels = panel_count(rows, workers),
                  column_panels = panel_count(columns, workers);
    splits = int(std::min(allocated_.of_rows, column_panels));
    for (int64_t i = 0; i < row_panels; ++i) {
      for (int64_t j = 0; j < column_panels; ++j) {
        add({segment, panel(rows, row_panels, i), panel(columns, column_panels, j), j / splits,
             int(j % splits), false, false});
      }
    }
  }

  const PairProblem& p_;
  const Splits allocated_;
};

}  // namespace hyperbolic
