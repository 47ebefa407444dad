// The CPU's kernel for every pairwise op. glossary.h defines the symbols, and pair_op.h the choices
// that an op makes. A reducer is the op's own code, which receives the pairs
// (reductions/reduction.h).
//
// A worker runs one job of schedule.h. It copies the job's rows into a panel (panel.h) once, and
// the columns a tile's worth at a time. For each tile it then takes these steps:
//
//   1. It computes the squared gaps, and lists the pairs that must be exact (gaps.h).
//   2. It turns the other gaps into distances (strip.h), and hands those to the reducer along with
//      their targets. The reducer returns each pair's weight.
//   3. It adds the weighted points to the gradients of both sides, by two matrix products.
//      A tile of close pairs on the hyperboloid has its own products (scaled_differences.h).
//   4. It computes the exact pairs one by one.
//
// A symmetric problem is visited in its upper triangle alone, where a pair serves both its points.
#pragma once

#include "cpu/gaps.h"
#include "cpu/strip.h"
#include "cpu/targets/reader.h"
#include "cpu/ties.h"
#include "reductions/reduction.h"

namespace hyperbolic {
namespace {

// A reduction that needs more than a formula for each pair, such as scratch memory, specialises
// this for its struct of arguments.
template <class Reduction, class T>
struct Reducer : FormulaReducer<Reduction> {
  using FormulaReducer<Reduction>::FormulaReducer;
};

template <class T, class Geometry, class Op>
class PairWorker {
  using Reduction = typename Op::Reduction;
  using Reader = TargetReader<typename Op::Target, T>;

 public:
  // This is separate from the worker, so that it can be constructed alone to measure its size.
  struct Scratch {
    Panel<T> rows, columns;
    Lookahead ahead;  // It prefetches the next tile of the caller's matrices during the products.
    Gaps<T> gaps;
    Reader target;
    typename Reducer<Reduction, T>::Memory* memory;

    // The null pointers only tell the panels the geometry's type.
    Scratch(const Op& p, Arena& arena, int64_t most_rows)
        : rows(arena, most_rows, p.width(), (Geometry*)nullptr),
          columns(arena, kTile, p.width(), (Geometry*)nullptr),
          gaps(p, p.reduction.saved_gaps(), Reduction::kHasGradient, arena, ahead),
          target(p, p.target, arena, most_rows),
          memory(arena.take<typename Reducer<Reduction, T>::Memory>(1)) {}
  };

  // `of_split` is a copy of the problem whose gradients are those that this job's split adds to.
  PairWorker(const Op& p, const PairProblem& of_split, PairJob& job, Arena arena)
      : p_(p),
        of_split_(of_split),
        job_(job),
        geometry_(p.space, p.space.c(job.segment)),
        segment_(p.segment(job.segment)),
        c_(p.space.c(job.segment)),
        scale_(p.reduction.scale(segment_.count) * Op::Target::kOrders),
        scratch_(p, arena, job.rows.count),
        reducer_(p, p.reduction, *scratch_.memory) {}

  void run() {
    // A job on the diagonal has the same points on both sides, so the rows' panel serves for both.
    const bool is_triangle = p_.is_symmetric() && job_.rows.start == job_.columns.start;
    gather(scratch_.rows, p_.x, job_.rows);
    reducer_.start(job_);
    for (int64_t j = 0; j < job_.columns.count; j += kTile) {
      const Span span = job_.columns.tile_at(j);
      if (!is_triangle) gather(scratch_.columns, p_.columns(), span);
      const Panel<T> columns = is_triangle ? scratch_.rows.block(j) : scratch_.columns;
      scratch_.gaps.forget_columns();
      scratch_.target.enter_columns(segment_.first_position(p_.x), job_.rows, span);
      const int64_t rows = is_triangle ? j + span.count : job_.rows.count;
      for (int64_t i = 0; i < rows; i += kTile) {
        if (i + kTile < rows)
          prefetch(tile_at(i + kTile, j));
        else if (j + kTile < job_.columns.count)
          prefetch(tile_at(0, j + kTile));
        run_tile(tile_at(i, j), scratch_.rows.block(i), columns);
      }
      if (!is_triangle) write_gradient(columns, grad_columns(), job_.sets_columns);
    }
    reducer_.finish(job_);
    write_gradient(scratch_.rows, of_split_.grad_x, job_.sets_rows);
    job_.loss *= scale_;
    job_.grad_c *= scale_;
  }

 private:
  using Real = Vec<T>;
  enum class Wanted { kValues, kPointGradients, kAllGradients };

  bool needs_gradient() const { return Reduction::kHasGradient && p_.needs_gradient(); }
  const Array& grad_columns() const {
    return p_.is_symmetric() ? of_split_.grad_x : of_split_.grad_y;
  }

  bool needs_grad_p(const Array& grad) const {
    return Reduction::kHasGradient && Panel<T>::template needs_grad_p<Geometry>(grad, p_.grad_c);
  }

  void prefetch(const Tile& tile) {
    const Array* const matrix = p_.reduction.matrix() ? p_.reduction.matrix() : p_.target.matrix();
    scratch_.ahead.aim(matrix, p_.reduction.saved_gaps(), p_.is_symmetric(), tile);
  }

  Tile tile_at(int64_t i, int64_t j) const {
    const Span rows = job_.rows.tile_at(i), columns = job_.columns.tile_at(j);
    return {job_.segment, rows, columns, p_.is_symmetric() && rows.start == columns.start};
  }

  void gather(Panel<T>& panel, const Array& array, Span span) const {
    panel.gather(geometry_, segment_, array, span);
    if (needs_gradient()) panel.clear_gradient();
  }

  // The first job to reach some points sets their gradient, and the later ones add to it.
  void write_gradient(const Panel<T>& panel, const Array& into, bool is_first) {
    if (!needs_gradient() || !(into.given || p_.grad_c)) return;
    job_.grad_c += panel.write_gradient(geometry_, segment_, into, scale_, is_first);
  }

  void run_tile(const Tile& tile, const Panel<T>& rows, const Panel<T>& columns) {
    Gaps<T>& gaps = scratch_.gaps;
    scratch_.target.enter(tile);
    reducer_.enter(tile);
    gaps.compute(tile, rows, columns);
    if (Geometry::kMapsToBall && gaps.method == Method::kScaledDifferences)
      run_scaled_pairs(tile);
    else
      run_fast_pairs(tile, rows, columns);
    for (int at = 0; at < gaps.exact_count; ++at) {
      run_exact_pair(rows, gaps.exact[at] / kTile, columns, gaps.exact[at] % kTile);
    }
    if constexpr (Reduction::kHasBorderline) {
      TiedRoots roots(columns, [&](int i, int j) { return exact_root(rows, i, columns, j); });
      reducer_.resolve(tile, [&](int i, int j) { return roots.at(i, j); });
    }
    reducer_.merge(tile);
  }

  void run_fast_pairs(const Tile& tile, const Panel<T>& rows, const Panel<T>& columns) {
    weigh(tile, rows, columns);
    if (needs_grad_p(p_.grad_x)) {
      if (tile.is_diagonal) mirror_triangle(scratch_.gaps.values, rows.count);
      add_weighted_points(rows, columns, kTile, 1);
    }
    if (!tile.is_diagonal && needs_grad_p(grad_columns()))
      add_weighted_points(columns, rows, 1, kTile);
  }

  // These fast pairs give the gradients of x and c directly, and add nothing to those of p and a.
  void run_scaled_pairs(const Tile& tile) {
    const ScaledDifferences<T>& scaled = scratch_.gaps.scaled;
    weigh(tile, scaled.rows.view, scaled.columns.view);
    if (!needs_gradient()) return;
    if (p_.grad_c) job_.grad_c += scaled.gradient_of_c(tile, scratch_.gaps.values);
    scaled.add_gradients(tile, scratch_.gaps.values, p_.grad_x.given, grad_columns().given);
  }

  void weigh(const Tile& tile, const Panel<T>& rows, const Panel<T>& columns) {
    if (!needs_gradient())
      weigh<Wanted::kValues>(tile, rows, columns);
    else if (p_.grad_c)
      weigh<Wanted::kAllGradients>(tile, rows, columns);
    else
      weigh<Wanted::kPointGradients>(tile, rows, columns);
  }

  // Hands the fast pairs to the reducer. For a gradient, it then replaces each gap2 with -w, where
  // the pair adds w (p_i - p_j) to the gradient of p_i.
  template <Wanted kWanted>
  __attribute__((noinline)) void weigh(const Tile& tile, const Panel<T> rows,
                                       const Panel<T> columns) {
    // These are local copies, so that the compiler knows that no store changes them.
    const Curvature<Real> curvature(c_);
    const Reader target = scratch_.target;
    const Reducer<Reduction, T> reducer = reducer_;
    const bool squared = p_.squared;
    T* const values = scratch_.gaps.values;
    // The matrix product usually gives only the sum of -w p_j, and the panel adds p_i times the
    // sum of w. If the product takes the differences p_i - p_j, that sum must stay 0.
    const Real keeps_w = scratch_.gaps.method == Method::kGram ? 1 : 0;
    const T power = squared ? 2 : 1;
    const Needs needs = Reduction::needs(p_);
    Real loss = 0, grad_c = 0;
    Strip<T> strip;
    for (int j = 0; j < columns.count; j += kLanes<T>) {
      const int count = tile.rows_before(j + kLanes<T>);
      const Real a_j = load(columns.a + j), scale = -2 * power * a_j;
      WeightSums<T> of_columns{0, 0};
      if (needs >= Needs::kSlope) strip.take_roots(values + j, rows.a, count, a_j, c_);
      if (needs >= Needs::kDistance) strip.take_logarithms(count, c_);
      for (int i = 0; i < count; ++i) {
        const Real gap2 = load(values + i * kTile + j), a_i = rows.a[i], t = gap2 * (a_i * a_j);
        const Mask<T> is_fast = gap2 >= 0;  // gaps.h has marked all other lanes with -1.
        const auto distance = needs == Needs::kT ? Distance<Real>(t, 0, 0)
                                                 : Distance<Real>(t, strip.d[i], strip.slope[i]);
        // The select keeps the value from being fused into a multiply-add in only some versions of
        // this loop. So a loss has the same bits whichever gradients are wanted.
        Real value = distance.value(squared);
        if constexpr (Reduction::kLeavesOut) value = select(is_fast, value, 0);
        const Term<Real> term =
            reducer.add(FastVisit<Real>{i, j, is_fast, t, value}, target.template at<Real>(i, j));
        if constexpr (Reduction::kHasLoss) loss += select(is_fast, term.loss, 0);
        if constexpr (kWanted == Wanted::kValues) continue;

        const Real grad_d = term.weight * distance.factor(squared);
        const Real minus_w = select(is_fast, grad_d * (distance.slope * a_i * scale), 0);
        store(values + i * kTile + j, minus_w);
        // Each point sums -w for the gradient of its p, and -w gap2 for that of its a.
        rows.row_sums[i].w += minus_w * keeps_w;
        rows.row_sums[i].gap2 += minus_w * gap2;
        of_columns.w += minus_w;
        of_columns.gap2 += minus_w * gap2;
        if constexpr (kWanted == Wanted::kAllGradients) {
          grad_c += select(is_fast, grad_d * distance.slope_in_c(curvature), 0);
        }
      }
      if constexpr (kWanted != Wanted::kValues) {
        columns.column_sums[j / kLanes<T>].w += of_columns.w * keeps_w;
        columns.column_sums[j / kLanes<T>].gap2 += of_columns.gap2;
      }
    }
    job_.loss += sum_lanes(loss);
    job_.grad_c += power * sum_lanes(grad_c);
  }

  // Adds to the gradient of each point of `side` the points of `other`, weighted by the tile's
  // values. The two steps are the strides of the tile along each.
  void add_weighted_points(const Panel<T>& side, const Panel<T>& other, int side_step,
                           int other_step) {
    const Product<T> sum{
        scratch_.gaps.values, side_step, other_step,  other.points, other.stride,
        other.count,          side.grad, side.stride, true,         &scratch_.ahead,
        side.points};
    if (scratch_.gaps.method == Method::kDifferences)
      product<Form::kWeightedGap>(sum, side.count, p_.width());
    else
      product<Form::kProduct>(sum, side.count, p_.width());
  }

  TwoRows<T> two_rows(const Panel<T>& rows, int i, const Panel<T>& columns, int j) const {
    return {rows.sources[i], columns.sources[j], p_.width()};
  }

  __attribute__((noinline)) double exact_root(const Panel<T>& rows, int i, const Panel<T>& columns,
                                              int j) const {
    const TwoRows<T> points = two_rows(rows, i, columns, j);
    return geometry_.exact(points, rows.exact_norm2[i], columns.exact_norm2[j]).root_t();
  }

  __attribute__((noinline)) void run_exact_pair(const Panel<T>& rows, int i,
                                                const Panel<T>& columns, int j) {
    const TwoRows<T> points = two_rows(rows, i, columns, j);
    const auto exact = geometry_.exact(points, rows.exact_norm2[i], columns.exact_norm2[j]);
    const Term<double> term =
        reducer_.add(ExactVisit{i, j, exact.root_t(), exact.value(p_.squared)},
                     scratch_.target.template at<double>(i, j));
    job_.loss += term.loss;
    if (!needs_gradient() || (Reduction::kLeavesOut && term.weight == 0)) return;

    const auto grad = exact.gradient(term.weight, p_.squared);
    job_.grad_c += grad.c;
    rows.exact_grad_log_a[i] += grad.log_a;
    columns.exact_grad_log_a[j] += grad.log_a;
    T* const grad_x = rows.template exact_grad_of<Geometry>(i);
    T* const grad_y = columns.template exact_grad_of<Geometry>(j);
    points.for_each([&](int64_t at, Vec<double> x, Vec<double> y) {
      const OfBoth<Vec<double>> of = grad.at(x, y);
      store(grad_x + at, load_as<double>(grad_x + at) + of.x);
      store(grad_y + at, load_as<double>(grad_y + at) + of.y);
    });
  }

  const Op& p_;
  const PairProblem& of_split_;
  PairJob& job_;
  const Geometry geometry_;
  const typename Op::Layout::Segment segment_;
  const Curvature<T> c_;
  const double scale_;  // the factor on the segment's loss and gradients
  Scratch scratch_;
  Reducer<Reduction, T> reducer_;
};

template <class Op>
PairKernel pair_kernel(const Op& p) {
  PairKernel kernel;
  with_number_and_geometry(p, [&](auto number, auto* geometry) {
    using Worker = PairWorker<decltype(number), std::remove_pointer_t<decltype(geometry)>, Op>;
    kernel.scratch_bytes = [](const PairProblem& op, int64_t most_rows) -> size_t {
      Arena arena{0};
      typename Worker::Scratch(static_cast<const Op&>(op), arena, most_rows);
      return arena.next;
    };
    kernel.run = [](const PairProblem& op, const PairProblem& of_split, PairJob& job,
                    void* scratch) {
      Worker(static_cast<const Op&>(op), of_split, job, Arena{uintptr_t(scratch)}).run();
    };
  });
  return kernel;
}

}  // namespace
}  // namespace hyperbolic

// Compiles the kernels of a `PairOp` for this unit's instruction set, and registers it by `name`.
#define HYPERBOLIC_CPU_PAIR_OP(Op, name)                 \
  template <>                                            \
  PairKernel compiled<HYPERBOLIC_SET, Op>(const Op& p) { \
    return pair_kernel(p);                               \
  }                                                      \
  HYPERBOLIC_REGISTER_ONCE(Op, name, launch_pairs<Op>)
