// Cuts a problem into jobs, and the jobs into rounds in which no two touch the same point.
//
// Each gradient row then gets its additions in the order of the rounds, whichever thread makes
// them: results repeat exactly, and no thread needs a copy of the gradient.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/kernels.h"

namespace hyperbolic {

class Schedule {
 public:
  std::vector<PairJob> jobs;  // by round, and the largest first within each
  int threads;
  int64_t most_rows = 0;
  // A side too short to share among the threads gets this many copies of its gradient, or tallies.
  int replicas = 1;
  bool replicates_x = false;

  // `counts` has the number of points of x in each segment.
  Schedule(const PairProblem& p, const std::vector<int64_t>& counts, int available_threads)
      : p_(p) {
    double total = 0;
    for (const int64_t rows : counts) total += cost(rows, p.column_count(rows));
    threads =
        int(std::clamp<double>(total / kLeastCostPerThread, 1, std::max(available_threads, 1)));
    for (int64_t s = 0; s < p.segments; ++s) {
      const int64_t rows = counts[s], columns = p.column_count(rows);
      if (rows == 0 || columns == 0) continue;
      const int64_t share = std::max(std::ceil(cost(rows, columns) / total * threads - 0.25), 1.);
      if (p.k || p.bars.counts.given)
        add_shares(s, rows, columns, share);
      else if (p.is_symmetric())
        add_triangle(s, rows, share);
      else
        add_rectangle(s, rows, columns, share);
    }
    std::stable_sort(jobs.begin(), jobs.end(), [this](const PairJob& a, const PairJob& b) {
      return a.round != b.round ? a.round < b.round : size(a) > size(b);
    });
  }

 private:
  static constexpr double kLeastCostPerThread = 2e5;  // about ten microseconds
  static constexpr int64_t kPanelElements = 1 << 16;  // a panel and its gradient stay in L2

  // Roughly in multiply-adds: a pair's formulas and a point's gathering have their own.
  double cost(int64_t rows, int64_t columns) const {
    return (double(rows) * columns + 16. * (rows + columns)) * (p_.width() + 24);
  }

  int64_t size(const PairJob& job) const {
    const bool is_triangle = p_.is_symmetric() && job.rows.start == job.columns.start;
    return job.rows.count * job.columns.count / (is_triangle ? 2 : 1);
  }

  // Enough panels to fit the cache, in a multiple of `multiple`, but none smaller than a tile.
  int64_t panel_count(int64_t points, int64_t multiple) const {
    const int64_t most = std::clamp<int64_t>(kPanelElements / (p_.width() + 1) + kTile, 512, 1024);
    const int64_t wanted = divide_up(divide_up(points, most), multiple) * multiple;
    return std::min(wanted, divide_up(points, kTile));
  }

  static Span panel(int64_t points, int64_t panels, int64_t index) {
    const int64_t tiles = divide_up(points, kTile);
    const int64_t start = tiles * index / panels * kTile,
                  end = tiles * (index + 1) / panels * kTile;
    return {start, std::min(end, points) - start};
  }

  void add(const PairJob& job) {
    jobs.push_back(job);
    most_rows = std::max(most_rows, job.rows.count);
  }

  // Panel i meets panel j in round i + j, as in a round-robin tournament.
  void add_triangle(int64_t segment, int64_t points, int64_t share) {
    const int64_t panels = panel_count(points, share > 1 ? 2 * share : 1);
    for (int64_t j = 0; j < panels; ++j) {
      for (int64_t i = 0; i <= j; ++i) {
        const int64_t round = (i + j) % panels;
        add({segment, panel(points, panels, i), panel(points, panels, j), round, 0, round == 0,
             round == 0});
      }
    }
  }

  void add_rectangle(int64_t segment, int64_t rows, int64_t columns, int64_t share) {
    const int64_t row_panels = panel_count(rows, share),
                  column_panels = panel_count(columns, share);
    replicates_x = row_panels < column_panels;
    const auto [few, many] = std::minmax(row_panels, column_panels);
    const bool has_sums = p_.needs_gradient() || p_.of_x.tallies.given;
    if (has_sums) replicas = int(std::min(divide_up(share, few), many));
    const SoftmaxSide& shorter = replicates_x ? p_.of_x : p_.of_y;
    if (shorter.tallies.given) replicas = int(std::min<int64_t>(replicas, shorter.shares()));
    const int64_t groups = divide_up(many, replicas), rounds = std::max(few, groups);
    // A panel is met in `count` rounds from `start` on, which may wrap round to 0.
    const auto first_of = [=](int64_t start, int64_t count) {
      return start + count > rounds ? 0 : start;
    };
    for (int64_t i = 0; i < row_panels; ++i) {
      for (int64_t j = 0; j < column_panels; ++j) {
        const int64_t in_few = replicates_x ? i : j, in_many = replicates_x ? j : i;
        const int64_t group = in_many / replicas;
        const int64_t round = has_sums ? (in_few + group) % rounds : j / share;
        const bool sets_few = round == first_of(in_few, groups),
                   sets_many = round == first_of(group, few);
        add({segment, panel(rows, row_panels, i), panel(columns, column_panels, j), round,
             int(in_many % replicas), replicates_x ? sets_few : sets_many,
             replicates_x ? sets_many : sets_few});
      }
    }
  }

  // In a round, each of a row's states meets one panel.
  void add_shares(int64_t segment, int64_t rows, int64_t columns, int64_t share) {
    const int64_t row_panels = panel_count(rows, share),
                  column_panels = panel_count(columns, share);
    replicas = int(std::min(p_.shares, column_panels));
    for (int64_t i = 0; i < row_panels; ++i) {
      for (int64_t j = 0; j < column_panels; ++j) {
        add({segment, panel(rows, row_panels, i), panel(columns, column_panels, j), j / replicas,
             int(j % replicas), false, false});
      }
    }
  }

  const PairProblem& p_;
};

}  // namespace hyperbolic
