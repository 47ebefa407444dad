// The kernels "tree_cross_entropy" and "tree_cross_entropy_backward": for each word, an online
// softmax over its distances to the other words of its tree, and the sums that compare it with the
// tree. _ops/tree_cross_entropy.py defines the loss, and reductions/softmax.h the steps.
//
// A pair's target weight is decay^(path length - 1). A word is not paired with itself.
//
// Both take x (W, D), c, geometry, squared, temperature and decay. Their layout adds offsets and
// order, and their target adds depth. The forward kernel uses statistics as scratch memory, and
// writes weights and the `LossResults`. The backward one reads weights and the `WeightScale`, and
// writes grad_x and grad_c. An array over the words is indexed by their positions in preorder, and
// not by their rows of x.
#pragma once

#include "layouts/packed.h"
#include "reductions/softmax.h"
#include "targets/tree_paths.h"

namespace hyperbolic {

// The arguments that both reductions have.
struct TreeSoftmax : ReductionBase {
  Scalar temperature;
  double decay_rate;  // -log2(decay)
  // The host rounds this copy, since nvcc would repeat the conversion from float64 in every tile.
  float single_decay_rate;

  void read(Arguments& arguments, const PairProblem&) {
    temperature = arguments.scalar("temperature");
    const double decay = arguments.number("decay");
    require(decay >= 0 && decay <= 1, "decay", "must be from 0 to 1");
    // The rate stays finite, since a neighbour multiplies it by 0. At this cap, the target weights
    // of all other words are 0 already.
    decay_rate = smaller(-::log2(decay), 1024.);
    single_decay_rate = float(decay_rate);
  }
};

// The factors that turn a value, and a path length, into base-2 exponents.
template <class T>
struct TreeRates {
  T of_value, of_path;

  HYPERBOLIC_INLINE explicit TreeRates(const TreeSoftmax& softmax)
      : of_value(exponent_rate<T>(softmax.temperature.at(0))),
        of_path(kIsSingle<T> ? T(softmax.single_decay_rate) : T(softmax.decay_rate)) {}

  // Returns the target weight of two different words. Like a softmax's term, it is exactly 1 at the
  // least path length, and becomes 0 long before it could be subnormal.
  template <class Real>
  HYPERBOLIC_INLINE Real target_weight(Real path) const {
    return SoftmaxTerm<Real>(select(path > 1, path - 1, Real(0)), of_path).weight;
  }
};

// The sums over some of a word's pairs that the target adds to the softmax's statistics.
template <class Real>
struct TargetSums {
  Real weight;    // of the target weights
  Real weighted;  // of the target weights times the values

  // A pair whose target weight is 0 adds nothing, even if its value is infinite.
  HYPERBOLIC_INLINE void add(Real target, Real value) {
    weight += target;
    weighted += target * select(target > 0, value, Real(0));
  }
};

// This reduction updates each word's statistics.
struct TreeStatistics : TreeSoftmax {
  // This is (splits, 5, W) in float64. A split has the softmax's minimum, sum and moment, and then
  // the two `TargetSums`.
  Array statistics;
  static constexpr int kWeightRow = 3, kWeightedRow = 4;

  void read(Arguments& arguments, const PairProblem& p) {
    TreeSoftmax::read(arguments, p);
    statistics = arguments.dense("statistics", {kAny, 5, p.x.size[1]}, Dtype::kFloat64);
    require(statistics.size[0] > 0, "statistics", "has the wrong shape");
  }

  Splits splits() const { return {statistics.size[0], 0}; }
};

// What the backward pass knows of a word.
template <class Real>
struct WordWeights {
  Real minimum;     // the least value of its pairs
  Real of_softmax;  // the factor on its softmax's terms
  Real of_target;   // the factor on its target weights
};

// Returns the weight of a pair, which is the sum of what its two words give it. If their factors
// are 0, so is the result, even for a value of NaN.
template <class Real, class T>
HYPERBOLIC_INLINE Real pair_weight(Real value, Real path, const WordWeights<Real>& row,
                                   const WordWeights<Real>& column, const TreeRates<T>& rates) {
  const Real of_softmaxes =
      softmax_weight<Real>(value, row.minimum, row.of_softmax, rates.of_value) +
      softmax_weight<Real>(value, column.minimum, column.of_softmax, rates.of_value);
  const Real of_targets = (row.of_target + column.of_target) * rates.target_weight(path);
  return select(path > 0, of_softmaxes + of_targets, Real(0));
}

// This reduction weighs each pair by `pair_weight`.
struct TreeWeights : TreeSoftmax {
  static constexpr bool kHasGradient = true, kLeavesOut = true;
  Array weights;  // (3, W): a row for each member of `WordWeights`
  WeightScale lacking;

  void read(Arguments& arguments, const PairProblem& p) {
    TreeSoftmax::read(arguments, p);
    lacking.read(arguments, p.x);
    weights = arguments.dense("weights", {1, 3, p.x.size[1]}, p.x.dtype);
  }

  // A pair's weight covers both of its orders already, so this cancels the target's factor.
  HYPERBOLIC_INLINE double scale(int64_t) const { return lacking.get() / TreePaths::kOrders; }
};

template <class Reduction>
struct TreeCrossEntropyPass : PairOp<Packed, TreePaths, Reduction> {
  explicit TreeCrossEntropyPass(Arguments& arguments)
      : TreeCrossEntropyPass::PairOp(arguments, PairedWith::kX) {
    this->squared = arguments.number("squared");
  }
};

struct TreeCrossEntropy : TreeCrossEntropyPass<TreeStatistics> {
  static constexpr double kEmptyMean = 0;
  Array weights;  // as in `TreeWeights`
  LossResults results;

  explicit TreeCrossEntropy(Arguments& arguments) : TreeCrossEntropyPass(arguments) {
    weights = arguments.dense("weights", {1, 3, x.size[1]}, x.dtype);
    results.read(arguments, x);
  }

  // Takes the finishing step for word i of a tree, whose loss is the mean over its words.
  template <class T>
  HYPERBOLIC_INLINE Totals finish_word(const Packed::Segment& tree, int64_t i) const {
    const Array& statistics = reduction.statistics;
    const int64_t position = tree.start + i, splits = statistics.size[0];
    const double temperature = checked_temperature(reduction.temperature.at(0));
    const Softmax softmax = merge_splits(splits, temperature, [&](int64_t split) {
      return StoredStatistics(statistics, split, 0, position);
    });
    TargetSums<double> targets{0, 0};
    for (int64_t split = 0; split < splits; ++split) {
      targets.weight += *statistics.at<double>(split, TreeStatistics::kWeightRow, position);
      targets.weighted += *statistics.at<double>(split, TreeStatistics::kWeightedRow, position);
    }

    const bool has_pairs = tree.count > 1;
    const double share = 1. / tree.count, scale = share / temperature;
    *weights.at<T>(0, 0, position) = T(softmax.minimum);
    *weights.at<T>(0, 1, position) = has_pairs ? T(-scale / softmax.sums.sum) : 0;
    *weights.at<T>(0, 2, position) = has_pairs ? T(scale / targets.weight) : 0;
    if (!has_pairs) return results.set(0, position, {0, 0, 0});
    // This is the mean of (value - minimum) / temperature under the target's probabilities.
    const double excess = (targets.weighted / targets.weight - softmax.minimum) / temperature;
    return results.set(0, position,
                       {share * (excess + ::log(softmax.sums.sum)),
                        scale * (softmax.mean_excess() - excess), i == 0 ? 1. : 0.});
  }
};

using TreeCrossEntropyBackward = TreeCrossEntropyPass<TreeWeights>;

}  // namespace hyperbolic
