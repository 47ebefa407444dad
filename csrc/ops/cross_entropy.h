// The kernel "cross_entropy_finish", which turns the statistics of the wrong answers into a loss.
// The kernels of ops/logsumexp.h come before it and take the backward pass, and
// reductions/softmax.h explains the steps.
//
// It takes x, y, c, geometry, squared, temperature, target, row_statistics and column_statistics as
// those kernels do. It writes row_weights, column_weights, shares and the `LossResults`.
//
// First each row measures its right answer in float64, and stores its own loss. In a symmetric loss
// that counts half, and each column then adds the other half to the rows whose target it is. Those
// are its members. Each of them is a wrong answer for the others.
#pragma once

#include "ops/logsumexp.h"

namespace hyperbolic {

struct CrossEntropy : PairOp<Padded, NoTarget, SoftmaxStatistics> {
  static constexpr int64_t kIgnored = -100;  // This target leaves its row out.
  static constexpr double kEmptyMean = NAN;
  const int64_t* targets;
  Array row_weights, column_weights;
  // This is (B, N), or None if the members of a column all have one gradient. It gets what a row's
  // right answer adds to its weight for each unit of the gradient of another member's loss.
  Array shares;
  LossResults results;
  double* rights = nullptr;  // The launcher lends this (B N), for the right answers' values.

  explicit CrossEntropy(Arguments& arguments) : PairOp(arguments, PairedWith::kY) {
    const int64_t rows = x.size[1];
    squared = arguments.number("squared");
    targets = arguments.vector<const int64_t>("target", segments * rows, kOptional);
    row_weights = arguments.dense("row_weights", {segments, 3, rows}, x.dtype);
    column_weights = arguments.dense("column_weights", {segments, 2, y.size[1]}, x.dtype,
                                     has_columns() ? kRequired : kOptional);
    shares = arguments.dense("shares", {1, segments, rows}, x.dtype, kOptional);
    results.read(arguments, x);
  }

  HYPERBOLIC_INLINE bool has_columns() const { return reduction.columns.given; }
  HYPERBOLIC_INLINE bool is_column(int64_t index) const { return index >= 0 && index < y.size[1]; }
  HYPERBOLIC_INLINE double temperature() const {
    return checked_temperature(reduction.temperature.at(0));
  }
  HYPERBOLIC_INLINE int64_t target_of(int64_t segment, int64_t row) const {
    return targets ? targets[segment * x.size[1] + row] : row;
  }
  // Returns the softmax over a row's right answer alone.
  HYPERBOLIC_INLINE Softmax right_of(int64_t segment, int64_t row) const {
    return {rights[segment * x.size[1] + row], {1, 0}};
  }

  // `right` is the value of the row's right answer, or NaN if its target is no column.
  template <class T>
  HYPERBOLIC_INLINE Totals finish_row(int64_t segment, int64_t row, double right) const {
    rights[segment * x.size[1] + row] = right;
    const double temperature = this->temperature(), part = has_columns() ? 0.5 : 1;
    const bool is_used = target_of(segment, row) != kIgnored;
    const Softmax wrongs = whole_softmax(reduction.rows, segment, row, temperature);
    const Choice choice(right_of(segment, row), wrongs, temperature);
    *row_weights.at<T>(segment, 0, row) = T(wrongs.minimum);
    *row_weights.at<T>(segment, 1, row) = is_used ? T(part * choice.of_softmax) : 0;
    *row_weights.at<T>(segment, 2, row) = is_used ? T(part * choice.wrong / temperature) : 0;
    if (shares.given) *shares.at<T>(0, segment, row) = 0;
    const Totals totals{part * choice.loss, part * choice.slope, 1};
    return results.set(segment, row, is_used ? totals : Totals{});
  }

  // Several threads may share a column, and `members` stands for this thread's part of its members:
  //
  //   for_each(use)          calls `use(row)` for each of them.
  //   sum(number)            returns the sum over the threads.
  //   merge(softmax, rate)   returns the softmax over the values of all the threads.
  //   is_first()             is true for one of the threads.
  template <class T, class Members>
  HYPERBOLIC_INLINE Totals finish_column(int64_t segment, int64_t column,
                                         const Members& members) const {
    const double temperature = this->temperature(), rate = exponent_rate<double>(temperature);
    Softmax all_rights;
    double count = 0;
    members.for_each([&](int64_t row) {
      const Softmax right = right_of(segment, row);
      all_rights = count++ == 0 ? right : all_rights.merged(right, rate);
    });
    count = members.sum(count);
    T* const weights = column_weights.at<T>(segment, 0, column);
    if (count == 0) {
      if (members.is_first()) weights[0] = weights[column_weights.stride[1]] = 0;
      return {};
    }

    all_rights = members.merge(all_rights, rate);
    const Softmax wrongs = whole_softmax(reduction.columns, segment, column, temperature);
    const Choice choice(all_rights, wrongs, temperature);
    // Without `shares`, the weights must allow for the losses of the other members too.
    const double others = shares.given ? 0 : count - 1, sum = all_rights.sums.sum;
    if (members.is_first()) {
      weights[0] = T(wrongs.minimum);
      weights[column_weights.stride[1]] = T(0.5 * (1 + others) * choice.of_softmax);
    }
    Totals totals{};
    members.for_each([&](int64_t row) {
      const double excess = (right_of(segment, row).minimum - all_rights.minimum) / temperature;
      const double among_members = ::exp(-excess) / sum;
      const double share = -0.5 * (1 - choice.wrong) * among_members / temperature;
      const double missed = (1 - among_members) + choice.wrong * among_members;
      *row_weights.at<T>(segment, 2, row) += T(0.5 * missed / temperature + others * share);
      if (shares.given) *shares.at<T>(0, segment, row) = T(share);
      const double loss = choice.loss + (::log(sum) + excess);
      const double slope = choice.slope + (all_rights.mean_excess() - excess) / temperature;
      totals += results.add(segment, row, {0.5 * loss, 0.5 * slope, 0});
    });
    return totals;
  }
};

// The base of the members of a column that one thread has to itself.
struct UnsharedMembers {
  HYPERBOLIC_INLINE double sum(double number) const { return number; }
  HYPERBOLIC_INLINE Softmax merge(const Softmax& softmax, double) const { return softmax; }
  HYPERBOLIC_INLINE bool is_first() const { return true; }
};

}  // namespace hyperbolic
