// The backward pass of `Logsumexp`: a pair's weight is its share of its row, and of its column.
#pragma once

#include "cpu/elementary.h"
#include "cpu/targets/target.h"
#include "formulas/softmax.h"

namespace hyperbolic {
namespace {

template <class T>
class Softmax : public Reduction {
 public:
  static constexpr bool kHasGradient = true, kLeavesOut = true;

  struct Side {
    T least[kTile], weight[kTile];
  };
  struct Memory {
    Side rows, columns;
  };

  Softmax(const PairProblem& p, Memory& memory)
      : p_(p),
        memory_(memory),
        rate_(halving_rate<T>(p.temperature())),
        has_columns_(p.of_y.weights.given) {}

  void enter(const Tile& tile) const {
    stage(p_.of_x.weights, tile.segment, tile.rows, memory_.rows);
    if (has_columns_) stage(p_.of_y.weights, tile.segment, tile.columns, memory_.columns);
  }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> kept) const {
    const Side& columns = memory_.columns;
    return {0, weight_of(visit.i, select(kept > 0, visit.value, INFINITY),
                         load(columns.least + visit.j), load(columns.weight + visit.j))};
  }

  // Its value is rounded as it was in the forward pass.
  Term<double> add(const ExactVisit& visit, double kept) const {
    const Side& columns = memory_.columns;
    if (kept == 0) return {};
    return {0, weight_of<T>(visit.i, visit.value, columns.least[visit.j], columns.weight[visit.j])};
  }

 private:
  static void stage(const Array& weights, int64_t segment, Span span, Side& to) {
    memcpy(to.least, weights.at<T>(segment, 0, span.start), span.count * sizeof(T));
    memcpy(to.weight, weights.at<T>(segment, 1, span.start), span.count * sizeof(T));
  }

  template <class Real>
  HYPERBOLIC_INLINE Real weight_of(int i, Real value, Real column_least, Real column_weight) const {
    const Side& rows = memory_.rows;
    const Real of_row = softmax_weight<Real>(value, rows.least[i], rows.weight[i], rate_);
    if (!has_columns_) return of_row;
    return of_row + softmax_weight<Real>(value, column_least, column_weight, rate_);
  }

  const PairProblem& p_;
  Memory& memory_;
  T rate_;
  bool has_columns_;
};

}  // namespace
}  // namespace hyperbolic
