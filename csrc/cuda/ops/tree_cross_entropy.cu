// `tree_cross_entropy` and its backward pass in CUDA. ops/tree_cross_entropy.h has their arguments
// and formulas, and cuda/sweep.h the kernel that calls these reducers. reductions/reduction.h says
// when it calls each of their steps.
//
// A sweep visits both triangles of a tree, so each block has results for its own rows alone.
#include "cuda/launch_pairs.h"
#include "cuda/softmax.h"
#include "cuda/targets/tree_paths.h"
#include "ops/tree_cross_entropy.h"

namespace hyperbolic::cuda {

// Keeps the softmax and the `TargetSums` of a block's rows. A thread sums the targets of its own
// pairs in registers, and after each tile those sums are added to the rows' totals.
template <class T, class Shape>
class Reducer<TreeStatistics, T, Shape> : public ReducerBase {
  using Softmax = RunningSoftmax<T, Shape>;
  static constexpr int kRowsEach = Shape::kRowsEach;
  // The threads that share a row are in one warp, and are enough to take one of their rows each.
  static_assert(kRowsEach <= Shape::kAcross && Shape::kAcross <= kWarp);

 public:
  struct Memory {
    typename Softmax::Memory softmax;
    TargetSums<double> totals[Shape::kRows];
  };

  HYPERBOLIC_DEVICE Reducer(const TreeCrossEntropy& p, const TreeStatistics& reduction,
                            Memory& memory)
      : p_(p), memory_(memory), rates_(reduction), softmax_(memory.softmax, rates_.of_value) {}

  // An index that was out of range makes its tree's loss NaN, as layouts/padded.h explains.
  HYPERBOLIC_DEVICE void start(const Rows& rows) const {
    if (threadIdx.x >= Shape::kRows) return;
    const auto segment = p_.segment(rows.segment);
    const bool is_valid = segment.is_valid && (int(threadIdx.x) >= rows.count ||
                                               segment.has_point(rows.first + threadIdx.x));
    memory_.totals[threadIdx.x] = {is_valid ? 0 : NAN, 0};
  }

  HYPERBOLIC_DEVICE void enter(const Tile&) {
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) sums_[r] = {0, 0};
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, T path) {
    const bool is_pair = visit.is_fast && path > 0;
    softmax_.set(visit.i, visit.j, is_pair ? visit.value : T(INFINITY));
    sums_[visit.i - Shape::row(0)].add(is_pair ? rates_.target_weight(path) : 0, visit.value);
    return {};
  }

  // A row's exact pairs are all added by one thread, which is the first of the row's warp.
  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, T path) const {
    if (path <= 0) return {};
    softmax_.set(visit.i, visit.j, T(visit.value));
    memory_.totals[visit.i].add(rates_.target_weight(path), T(visit.value));
    return {};
  }

  // Of the threads that share some rows, thread r adds to the totals of row r. So a warp issues the
  // slow additions in float64 once, and not once for each row.
  HYPERBOLIC_DEVICE void merge(const Tile&) {
    softmax_.merge();
    const int chosen = Shape::column(0);
    TargetSums<T> of_chosen{0, 0};
#pragma unroll
    for (int r = 0; r < kRowsEach; ++r) {
      const TargetSums<T> of_row{sum_lanes(sums_[r].weight, Shape::kAcross),
                                 sum_lanes(sums_[r].weighted, Shape::kAcross)};
      if (r == chosen) of_chosen = of_row;
    }
    if (chosen >= kRowsEach) return;
    TargetSums<double>& total = memory_.totals[Shape::row(chosen)];
    total.weight += of_chosen.weight, total.weighted += of_chosen.weighted;
  }

  HYPERBOLIC_DEVICE void finish(const Rows& rows) const {
    softmax_.finish(rows.count, [&](T minimum, Statistics<double> total) {
      const Array& statistics = p_.reduction.statistics;
      const int64_t position = rows.position + rows.first + threadIdx.x;
      StoredStatistics(statistics, rows.split, 0, position).set(minimum, total);
      const TargetSums<double> targets = memory_.totals[threadIdx.x];
      *statistics.at<double>(rows.split, TreeStatistics::kWeightRow, position) = targets.weight;
      *statistics.at<double>(rows.split, TreeStatistics::kWeightedRow, position) = targets.weighted;
    });
  }

 private:
  const TreeCrossEntropy& p_;
  Memory& memory_;
  const TreeRates<T> rates_;
  Softmax softmax_;
  TargetSums<T> sums_[kRowsEach];  // over this thread's fast pairs in the current tile
};

// Weighs each pair by the `WordWeights` of its row and its column.
template <class T, class Shape>
class Reducer<TreeWeights, T, Shape> : public ReducerBase {
  // In float32 the block copies a tile's weights to shared memory. In float64 that has no room left
  // for them, so each thread reads its own from the caller's array.
  static constexpr bool kCopies = kIsSingle<T>;

 public:
  struct Memory {
    WordWeights<T> of_rows[kCopies ? Shape::kRows : 1], of_columns[kCopies ? Shape::kColumns : 1];
  };

  HYPERBOLIC_DEVICE Reducer(const PairProblem&, const TreeWeights& reduction, Memory& memory)
      : weights_(reduction.weights), memory_(memory), rates_(reduction) {}

  HYPERBOLIC_DEVICE void start(const Rows& rows) {
    rows_ = &rows;
    const int i = threadIdx.x;
    if (kCopies && rows.count > 0 && i < Shape::kRows)
      memory_.of_rows[i] = word(int(rows.first) + i);
  }

  HYPERBOLIC_DEVICE void enter(const Tile& tile) {
    first_column_ = int(tile.first_column);
    const int j = threadIdx.x;
    if (kCopies && j < Shape::kColumns) memory_.of_columns[j] = word(first_column_ + j);
  }

  HYPERBOLIC_DEVICE Term<T> add(const FastVisit<T>& visit, T path) const {
    return {0, weight_of(visit.i, visit.j, visit.value, path)};
  }

  // The value is rounded to T, as it was in the forward pass.
  HYPERBOLIC_DEVICE Term<double> add(const ExactVisit& visit, T path) const {
    return {0, weight_of(visit.i, visit.j, T(visit.value), path)};
  }

 private:
  // Beyond the tree's last word this repeats that word, which no pair uses.
  HYPERBOLIC_DEVICE WordWeights<T> word(int index) const {
    const T* const at = static_cast<const T*>(weights_.data) + rows_->position +
                        smaller(index, int(rows_->columns) - 1);
    return {at[0], at[weights_.stride[1]], at[2 * weights_.stride[1]]};
  }

  HYPERBOLIC_DEVICE T weight_of(int i, int j, T value, T path) const {
    const WordWeights<T> row = kCopies ? memory_.of_rows[i] : word(int(rows_->first) + i),
                         column = kCopies ? memory_.of_columns[j] : word(first_column_ + j);
    return pair_weight(value, path, row, column, rates_);
  }

  const Array& weights_;
  Memory& memory_;
  const TreeRates<T> rates_;
  const Rows* rows_;
  int first_column_;
};

// A block finishes a slot of a tree, with a thread for each word.
template <class T>
__global__ __launch_bounds__(kThreads, kBlocksOfFinish) void tree_words_kernel(
    const __grid_constant__ TreeCrossEntropy p, Totals* of_blocks) {
  const Slot<TreeCrossEntropy> slot(p, blockIdx.x, kThreads);
  const int64_t i = slot.first + threadIdx.x;
  Totals totals = i < slot.segment.count ? p.finish_word<T>(slot.segment, i) : Totals{};
  if (!slot.segment.is_valid) totals = {NAN, NAN, 1};
  store_block_totals(totals, of_blocks);
}

template <class T>
static void launch_tree_words(const TreeCrossEntropy& p, const Context& context) {
  const int64_t blocks = p.x.size[1] > 0 ? p.layout.slot_count(p, kThreads) : 0;
  Totals* const of_blocks = p.results.is_reduced ? allocate<Totals>(context, blocks) : nullptr;
  context.launch(tree_words_kernel<T>, blocks, p, of_blocks);
  if (of_blocks) context.launch(total_kernel<T, TreeCrossEntropy>, 1, p.results, of_blocks, blocks);
}

static void launch_tree_cross_entropy(Arguments& arguments, const Context& context) {
  launch_pairs<TreeCrossEntropy>(arguments, context);
  const TreeCrossEntropy p(arguments);
  p.x.dtype == Dtype::kFloat32 ? launch_tree_words<float>(p, context)
                               : launch_tree_words<double>(p, context);
}

HYPERBOLIC_REGISTER(TreeCrossEntropy, "tree_cross_entropy", launch_tree_cross_entropy);
HYPERBOLIC_CUDA_PAIR_OP(TreeCrossEntropyBackward, "tree_cross_entropy_backward");

}  // namespace hyperbolic::cuda
