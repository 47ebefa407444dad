// `logsumexp` and its backward pass on the CPU. ops/logsumexp.h has their arguments,
// formulas/softmax.h the mathematics, and cpu/pairs.h the kernel that calls these reducers.
#include "ops/logsumexp.h"
#include "cpu/pairs.h"
#include "cpu/targets/kept.h"

namespace hyperbolic {
namespace {

// Stores a tile's values, and then adds them to the statistics of its rows and, if they have any,
// of its columns. So one pass over the pairs serves both sides.
template <class T>
class Reducer<SoftmaxStatistics, T> : public ReducerBase {
 public:
  using Memory = TilePair<T>;  // of values, with infinity for a pair that is left out

  Reducer(const PairProblem&, const SoftmaxStatistics& sides, Memory& memory)
      : sides_(sides), values_(memory), rate_(exponent_rate<T>(sides.temperature.at(0))) {}

  void start(const PairJob& job) { split_ = job.split; }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> kept) const {
    store(values_.forward + visit.i * kTile + visit.j, select(kept > 0, visit.value, INFINITY));
    return {};
  }

  Term<double> add(const ExactVisit& visit, double kept) const {
    if (kept > 0) values_.forward[visit.i * kTile + visit.j] = visit.value;
    return {};
  }

  void merge(const Tile& tile) const {
    if (sides_.columns.given) add_columns(values_.forward, tile, sides_.columns);
    transpose(values_.forward, kTile, tile.rows.count, tile.columns.count, values_.backward, kTile);
    add_columns(values_.backward, tile.mirrored(), sides_.rows);
  }

 private:
  // Updates the statistics of the tile's columns. Each has a lane, so no sum runs across a vector.
  // The rows are served by passing the transposed tile.
  __attribute__((noinline)) void add_columns(const T* values, const Tile& tile,
                                             const Array& side) const {
    const int rows = tile.rows.count;
    const Vec<T> rate = rate_;
    for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
      const int lanes = smaller<int>(kLanes<T>, tile.columns.count - j);
      const StoredStatistics stored(side, tile.segment, split_ % (side.size[1] / 3),
                                    tile.columns.start + j);
      T old_minimum[kLanes<T>] = {};
      for (int lane = 0; lane < lanes; ++lane) old_minimum[lane] = stored.minimum[lane];

      Vec<T> new_minimum = load(old_minimum);
      for (int i = 0; i < rows; ++i)
        new_minimum = minimum(load(values + i * kTile + j), new_minimum);
      Statistics<Vec<T>> added{0, 0};
      for (int i = 0; i < rows; ++i) {
        added.add(SoftmaxTerm<Vec<T>>(load(values + i * kTile + j) - new_minimum, rate));
      }

      const SoftmaxTerm<Vec<T>> rescaling(load(old_minimum) - new_minimum, rate);
      for (int lane = 0; lane < lanes; ++lane) {
        const Statistics<double> before =
            Statistics<double>{stored.sum[lane], stored.moment[lane]}.rescaled(
                rescaling.weight.raw[lane], rescaling.exponent.raw[lane]);
        stored.minimum[lane] = new_minimum.raw[lane];
        stored.sum[lane] = before.sum + added.sum.raw[lane];
        stored.moment[lane] = before.moment + added.moment.raw[lane];
      }
    }
  }

  const SoftmaxSides& sides_;
  Memory& values_;
  T rate_;
  int split_ = 0;
};

// Copies in the minimum and the weight of each of a tile's rows and columns, and weighs each pair
// by them.
template <class T>
class Reducer<SoftmaxWeights, T> : public ReducerBase {
 public:
  struct Side {
    T minimum[kTile], weight[kTile];
  };
  struct Memory {
    Side rows, columns;
  };

  Reducer(const PairProblem&, const SoftmaxWeights& sides, Memory& memory)
      : sides_(sides),
        memory_(memory),
        rate_(exponent_rate<T>(sides.temperature.at(0))),
        has_columns_(sides.columns.given) {}

  void enter(const Tile& tile) const {
    stage(sides_.rows, tile.segment, tile.rows, memory_.rows);
    if (has_columns_) stage(sides_.columns, tile.segment, tile.columns, memory_.columns);
  }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> kept) const {
    const Side& columns = memory_.columns;
    return {0, weight_of(visit.i, select(kept > 0, visit.value, INFINITY),
                         load(columns.minimum + visit.j), load(columns.weight + visit.j))};
  }

  // The value is rounded to T, as it was in the forward pass.
  Term<double> add(const ExactVisit& visit, double kept) const {
    const Side& columns = memory_.columns;
    if (kept == 0) return {};
    return {0,
            weight_of<T>(visit.i, visit.value, columns.minimum[visit.j], columns.weight[visit.j])};
  }

 private:
  static void stage(const Array& weights, int64_t segment, Span span, Side& to) {
    memcpy(to.minimum, weights.at<T>(segment, 0, span.start), span.count * sizeof(T));
    memcpy(to.weight, weights.at<T>(segment, 1, span.start), span.count * sizeof(T));
  }

  template <class Real>
  HYPERBOLIC_INLINE Real weight_of(int i, Real value, Real column_minimum,
                                   Real column_weight) const {
    const Side& rows = memory_.rows;
    const Real of_row = softmax_weight<Real>(value, rows.minimum[i], rows.weight[i], rate_);
    if (!has_columns_) return of_row;
    return of_row + softmax_weight<Real>(value, column_minimum, column_weight, rate_);
  }

  const SoftmaxSides& sides_;
  Memory& memory_;
  T rate_;
  bool has_columns_;
};

}  // namespace

HYPERBOLIC_CPU_PAIR_OP(Logsumexp, "logsumexp");
HYPERBOLIC_CPU_PAIR_OP(LogsumexpBackward, "logsumexp_backward");

}  // namespace hyperbolic
