// `tree_cross_entropy` and its backward pass on the CPU. ops/tree_cross_entropy.h has their
// arguments and formulas, and cpu/pairs.h the kernel that calls these reducers.
//
// Both passes visit one triangle of each tree, so every pair serves both of its words at once.
#include "ops/tree_cross_entropy.h"

#include "cpu/pairs.h"
#include "cpu/softmax.h"
#include "cpu/targets/tree_paths.h"

namespace hyperbolic {
namespace {

// Stores a tile's values and target weights, and then adds them to the statistics of its columns
// and of its rows. Jobs that run at the same time share no word, so they all use the first split.
template <class T>
class Reducer<TreeStatistics, T> : public ReducerBase {
 public:
  // Where there is no pair, the value is infinite and the target weight is 0.
  struct Memory {
    TilePair<T> values, targets;
  };

  Reducer(const TreeCrossEntropy& p, const TreeStatistics& reduction, Memory& memory)
      : p_(p), memory_(memory), rates_(reduction) {}

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> path) const {
    const Mask<T> is_pair = visit.is_fast && path > 0;
    put(visit.i, visit.j, select(is_pair, visit.value, INFINITY),
        select(is_pair, rates_.target_weight(path), 0));
    return {};
  }

  Term<double> add(const ExactVisit& visit, double path) const {
    if (path <= 0) return {};
    memory_.values.forward[visit.i * kTile + visit.j] = visit.value;
    memory_.targets.forward[visit.i * kTile + visit.j] = rates_.target_weight(T(path));
    return {};
  }

  void merge(const Tile& tile) const {
    TilePair<T>&values = memory_.values, &targets = memory_.targets;
    const int rows = tile.rows.count, columns = tile.columns.count;
    // A transpose takes whole squares. Whatever lay below the last row would thus reach idle lanes,
    // where a subnormal number would be slow.
    for (int i = rows; i % kLanes<T> != 0; ++i) {
      for (int j = 0; j < columns; j += kLanes<T>) put(i, j, INFINITY, 0);
    }
    if (tile.is_diagonal) {
      mirror_triangle(values.forward, rows);
      mirror_triangle(targets.forward, rows);
    } else {
      transpose(values.forward, kTile, rows, columns, values.backward, kTile);
      transpose(targets.forward, kTile, rows, columns, targets.backward, kTile);
      add_columns(values.backward, targets.backward, tile.mirrored());
    }
    add_columns(values.forward, targets.forward, tile);
  }

 private:
  HYPERBOLIC_INLINE void put(int i, int j, Vec<T> value, Vec<T> target) const {
    store(memory_.values.forward + i * kTile + j, value);
    store(memory_.targets.forward + i * kTile + j, target);
  }

  __attribute__((noinline)) void add_columns(const T* values, const T* targets,
                                             const Tile& tile) const {
    const Array& statistics = p_.reduction.statistics;
    const int64_t position = p_.segment(tile.segment).start + tile.columns.start;
    add_to_statistics(values, tile, rates_.of_value, StoredStatistics(statistics, 0, 0, position));

    double* const weight = statistics.at<double>(0, TreeStatistics::kWeightRow, position);
    double* const weighted = statistics.at<double>(0, TreeStatistics::kWeightedRow, position);
    for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
      TargetSums<Vec<T>> sums{0, 0};
      for (int i = 0; i < tile.rows.count; ++i) {
        sums.add(load(targets + i * kTile + j), load(values + i * kTile + j));
      }
      const int lanes = smaller<int>(kLanes<T>, tile.columns.count - j);
      for (int lane = 0; lane < lanes; ++lane) {
        weight[j + lane] += sums.weight.raw[lane];
        weighted[j + lane] += sums.weighted.raw[lane];
      }
    }
  }

  const TreeCrossEntropy& p_;
  Memory& memory_;
  TreeRates<T> rates_;
};

// Copies in the `WordWeights` of a tile's rows and columns, and weighs each pair by them.
template <class T>
class Reducer<TreeWeights, T> : public ReducerBase {
 public:
  using Side = T[3][kTile];
  struct Memory {
    Side rows, columns;
  };

  Reducer(const TreeCrossEntropyBackward& p, const TreeWeights& reduction, Memory& memory)
      : p_(p), memory_(memory), rates_(reduction) {}

  void enter(const Tile& tile) const {
    const int64_t position = p_.segment(tile.segment).start;
    stage(position, tile.rows, memory_.rows);
    stage(position, tile.columns, memory_.columns);
  }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Vec<T> path) const {
    const Side& columns = memory_.columns;
    const int j = visit.j;
    return {
        0, pair_weight(visit.value, path, word<Vec<T>>(memory_.rows, visit.i),
                       {load(columns[0] + j), load(columns[1] + j), load(columns[2] + j)}, rates_)};
  }

  // The value is rounded to T, as it was in the forward pass.
  Term<double> add(const ExactVisit& visit, double path) const {
    return {0, pair_weight(T(visit.value), T(path), word<T>(memory_.rows, visit.i),
                           word<T>(memory_.columns, visit.j), rates_)};
  }

 private:
  // The last vector is filled up with zeros.
  void stage(int64_t position, Span span, Side& to) const {
    for (int member = 0; member < 3; ++member) {
      const T* const from = p_.reduction.weights.at<T>(0, member, position + span.start);
      for_each_vector<T>(span.count, [&](int64_t at, auto lanes) {
        store(to[member] + at, load(from + at, lanes));
      });
    }
  }

  template <class Real>
  static HYPERBOLIC_INLINE WordWeights<Real> word(const Side& side, int index) {
    return {side[0][index], side[1][index], side[2][index]};
  }

  const TreeCrossEntropyBackward& p_;
  Memory& memory_;
  TreeRates<T> rates_;
};

}  // namespace

template <>
PairKernel compiled<HYPERBOLIC_SET, TreeCrossEntropy>(const TreeCrossEntropy& p) {
  return pair_kernel(p);
}

#if HYPERBOLIC_SET == 0
template <class T>
static void launch_tree_cross_entropy(const TreeCrossEntropy& p, const Context& context) {
  p.layout.check(p);
  clear_statistics<T>(p.reduction.statistics, 5);
  launch_pairs_in<T>(p, context);
  const Totals totals = add_up(context, p.x.size[1], 0, [&](Span words) {
    const int64_t *const offsets = p.layout.offsets, end = words.start + words.count;
    int64_t index = std::upper_bound(offsets, offsets + p.segments, words.start) - offsets - 1;
    Totals of_words{};
    for (int64_t position = words.start; position < end; ++index) {
      const auto tree = p.segment(index);
      for (; position < smaller(tree.start + tree.count, end); ++position) {
        of_words += p.finish_word<T>(tree, position - tree.start);
      }
    }
    return of_words;
  });
  if (p.results.is_reduced) p.results.set_total<T>(totals, p.kEmptyMean);
}

HYPERBOLIC_REGISTER(TreeCrossEntropy, "tree_cross_entropy",
                    [](Arguments& arguments, const Context& context) {
                      const auto p = read_op<TreeCrossEntropy>(arguments);
                      p.x.dtype == Dtype::kFloat32 ? launch_tree_cross_entropy<float>(p, context)
                                                   : launch_tree_cross_entropy<double>(p, context);
                    });
#endif

HYPERBOLIC_CPU_PAIR_OP(TreeCrossEntropyBackward, "tree_cross_entropy_backward");

}  // namespace hyperbolic
