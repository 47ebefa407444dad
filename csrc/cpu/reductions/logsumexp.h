// Adds each tile to the tallies of its rows and, if they have any, of its columns.
#pragma once

#include "cpu/elementary.h"
#include "cpu/tile.h"
#include "formulas/softmax.h"
#include "reductions/reduction.h"

namespace hyperbolic {
namespace {

template <class T>
class Logsumexp : public Reduction {
 public:
  using Memory = TilePair<T>;  // of values; infinity for a pair that is left out

  Logsumexp(const PairProblem& p, Memory& memory)
      : p_(p), values_(memory), rate_(halving_rate<T>(p.temperature())) {}

  void start(const PairJob& job) { replica_ = job.replica; }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> kept) const {
    store(values_.forward + visit.i * kTile + visit.j, select(kept > 0, visit.value, INFINITY));
    return {};
  }

  Term<double> add(const ExactVisit& visit, double kept) const {
    if (kept > 0) values_.forward[visit.i * kTile + visit.j] = visit.value;
    return {};
  }

  void merge(const Tile& tile) const {
    if (p_.of_y.tallies.given) add_columns(values_.forward, tile, p_.of_y);
    transpose(values_.forward, kTile, tile.rows.count, tile.columns.count, values_.backward, kTile);
    add_columns(values_.backward, tile.mirrored(), p_.of_x);
  }

 private:
  // A point has a lane, so that no sum runs across a vector.
  __attribute__((noinline)) void add_columns(const T* values, const Tile& tile,
                                             const SoftmaxSide& side) const {
    const int rows = tile.rows.count;
    const Vec<T> rate = rate_;
    for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
      const int lanes = smaller<int>(kLanes<T>, tile.columns.count - j);
      const StoredTallies stored =
          side.tallies_at(tile.segment, replica_ % side.shares(), tile.columns.start + j);
      T earlier[kLanes<T>] = {};
      for (int lane = 0; lane < lanes; ++lane) earlier[lane] = stored.least[lane];

      Vec<T> least = load(earlier);
      for (int i = 0; i < rows; ++i) least = minimum(load(values + i * kTile + j), least);
      Tally<Vec<T>> added{0, 0};
      for (int i = 0; i < rows; ++i) {
        added.add(SoftmaxTerm<Vec<T>>(load(values + i * kTile + j) - least, rate));
      }

      const SoftmaxTerm<Vec<T>> fall(load(earlier) - least, rate);
      for (int lane = 0; lane < lanes; ++lane) {
        const Tally<double> before = Tally<double>{stored.sum[lane], stored.moment[lane]}.rescaled(
            fall.weight.raw[lane], fall.halvings.raw[lane]);
        stored.least[lane] = least.raw[lane];
        stored.sum[lane] = before.sum + added.sum.raw[lane];
        stored.moment[lane] = before.moment + added.moment.raw[lane];
      }
    }
  }

  const PairProblem& p_;
  Memory& values_;
  T rate_;
  int replica_ = 0;
};

}  // namespace
}  // namespace hyperbolic
