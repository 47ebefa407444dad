// `logsumexp` and its backward pass on the CPU. ops/logsumexp.h has their arguments,
// formulas/softmax.h the mathematics, and cpu/pairs.h the kernel that calls these reducers.
#include "ops/logsumexp.h"
#include "cpu/pairs.h"
#include "cpu/softmax.h"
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
  void add_columns(const T* values, const Tile& tile, const Array& side) const {
    const int64_t split = split_ % (side.size[1] / 3);
    add_to_statistics(values, tile, rate_, {side, tile.segment, 3 * split, tile.columns.start});
  }

  const SoftmaxSides& sides_;
  Memory& values_;
  T rate_;
  int split_ = 0;
};

// Copies in the minimum and the weight of each of a tile's rows and columns, and the rows' right
// answers, and weighs each pair by them.
template <class T>
class Reducer<SoftmaxWeights, T> : public ReducerBase {
 public:
  struct Side {
    T minimum[kTile], weight[kTile];
  };
  struct Memory {
    Side rows, columns;
    Answer<T> answers[kTile];
  };

  Reducer(const PairProblem&, const SoftmaxWeights& sides, Memory& memory)
      : sides_(sides),
        memory_(memory),
        rate_(exponent_rate<T>(sides.temperature.at(0))),
        has_columns_(sides.columns.given) {}

  void enter(const Tile& tile) const {
    stage(sides_.rows, tile.segment, tile.rows, memory_.rows);
    if (has_columns_) stage(sides_.columns, tile.segment, tile.columns, memory_.columns);
    for (int i = 0; i < tile.rows.count; ++i) {
      memory_.answers[i] = sides_.answer<T>(tile.segment, tile.rows.start + i, tile.columns.start,
                                            tile.columns.count);
    }
  }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> kept) const {
    const Side& columns = memory_.columns;
    const Answer<T> answer = memory_.answers[visit.i];
    const Vec<T> of_softmaxes =
        weight_of(visit.i, select(kept > 0, visit.value, INFINITY), load(columns.minimum + visit.j),
                  load(columns.weight + visit.j));
    const Mask<T> is_answer = lane_numbers<T>() + T(visit.j) == answer.place;
    return {0, select(is_answer, Vec<T>(answer.weight), of_softmaxes)};
  }

  // The value is rounded to T, as it was in the forward pass.
  Term<double> add(const ExactVisit& visit, double kept) const {
    const Side& columns = memory_.columns;
    const Answer<T> answer = memory_.answers[visit.i];
    if (kept == 0) return {0, answer.place == visit.j ? answer.weight : 0};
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

  const SoftmaxWeights& sides_;
  Memory& memory_;
  T rate_;
  bool has_columns_;
};

}  // namespace

template <>
PairKernel compiled<HYPERBOLIC_SET, Logsumexp>(const Logsumexp& p) {
  return pair_kernel(p);
}

#if HYPERBOLIC_SET == 0
template <class T>
static void launch_statistics(const Logsumexp& p, const Context& context) {
  clear_statistics<T>(p.reduction.rows, 3);
  clear_statistics<T>(p.reduction.columns, 3);
  launch_pairs_in<T>(p, context);
}

HYPERBOLIC_REGISTER(Logsumexp, "logsumexp", [](Arguments& arguments, const Context& context) {
  const auto p = read_op<Logsumexp>(arguments);
  p.x.dtype == Dtype::kFloat32 ? launch_statistics<float>(p, context)
                               : launch_statistics<double>(p, context);
});

HYPERBOLIC_REGISTER(LogsumexpFinish, "logsumexp_finish",
                    [](Arguments& arguments, const Context& context) {
                      const auto p = read_op<LogsumexpFinish>(arguments);
                      add_up_batch(
                          context, p.x.size[0], p.x.size[1], 0, [&](int64_t segment, int64_t row) {
                            p.x.dtype == Dtype::kFloat32 ? p.finish_row<float>(segment, row)
                                                         : p.finish_row<double>(segment, row);
                            return Totals{};
                          });
                    });
#endif

HYPERBOLIC_CPU_PAIR_OP(LogsumexpBackward, "logsumexp_backward");

}  // namespace hyperbolic
