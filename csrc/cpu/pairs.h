// One pass over tiles of pairs: gaps, distances, the reduction's weights, and both sides'
// gradients.
#pragma once

#include "cpu/gaps.h"
#include "cpu/strip.h"
#include "cpu/two_rows.h"
#include "reductions/reduction.h"

namespace hyperbolic {
namespace {

template <class T, class Geometry, class Layout, class Target, class Reduction>
class PairWorker {
 public:
  // Apart from the rest, so that an arena can measure it.
  struct Scratch {
    Panel<T> rows, columns;
    Lookahead ahead;
    Gaps<T> gaps;
    Target target;
    typename Reduction::Memory* memory;

    Scratch(const PairProblem& p, Arena& arena, int64_t most_rows)
        : rows(arena, most_rows, p.width(), Geometry::kStretches),
          columns(arena, kTile, p.width(), Geometry::kStretches),
          gaps(p, arena, ahead),
          target(p, arena, most_rows),
          memory(arena.take<typename Reduction::Memory>(1)) {}
  };

  PairWorker(const PairProblem& p, PairJob& job, Arena arena)
      : p_(p),
        job_(job),
        geometry_(p.space),
        segment_(p, job.segment),
        c_(p.space.c()),
        scale_(Reduction::scale(p, segment_.count) * Target::kOrders),
        scratch_(p, arena, job.rows.count),
        reduction_(p, *scratch_.memory) {}

  void run() {
    const bool is_triangle = p_.is_symmetric() && job_.rows.start == job_.columns.start;
    gather(scratch_.rows, p_.x, job_.rows);
    reduction_.start(job_);
    for (int64_t j = 0; j < job_.columns.count; j += kTile) {
      const Span span = job_.columns.tile_at(j);
      if (!is_triangle) gather(scratch_.columns, p_.columns(), span);
      const Panel<T> columns = is_triangle ? scratch_.rows.block(j) : scratch_.columns;
      scratch_.gaps.forget_columns();
      scratch_.target.enter_columns(segment_.first_position(p_.x), job_.rows, span);
      const int64_t rows = is_triangle ? j + span.count : job_.rows.count;
      for (int64_t i = 0; i < rows; i += kTile) {
        if (i + kTile < rows)
          scratch_.ahead.aim(p_, tile_at(i + kTile, j));
        else if (j + kTile < job_.columns.count)
          scratch_.ahead.aim(p_, tile_at(0, j + kTile));
        run_tile(tile_at(i, j), scratch_.rows.block(i), columns);
      }
      if (!is_triangle) join_gradient(columns, grad_columns(), job_.sets_columns);
    }
    reduction_.finish(job_);
    join_gradient(scratch_.rows, p_.grad_x, job_.sets_rows);
    job_.loss *= scale_;
    job_.grad_c *= scale_;
  }

 private:
  using Real = Vec<T>;
  enum class Wanted { kValues, kPointGradients, kAllGradients };

  bool needs_gradient() const { return Reduction::kHasGradient && p_.needs_gradient(); }
  const Array& grad_columns() const { return p_.is_symmetric() ? p_.grad_x : p_.grad_y; }

  // Where p depends on c, the gradient of c needs that of p.
  bool needs_grad_p(const Array& grad) const {
    return Reduction::kHasGradient && (grad.given || (Geometry::kStretches && p_.grad_c));
  }

  Tile tile_at(int64_t i, int64_t j) const {
    const Span rows = job_.rows.tile_at(i), columns = job_.columns.tile_at(j);
    return {job_.segment, rows, columns, p_.is_symmetric() && rows.start == columns.start};
  }

  void gather(Panel<T>& panel, const Array& array, Span span) const {
    panel.gather(geometry_, segment_, array, span);
    if (needs_gradient()) panel.clear_gradient();
  }

  void join_gradient(const Panel<T>& panel, const Array& into, bool is_first) {
    if (!needs_gradient() || !(into.given || p_.grad_c)) return;
    job_.grad_c += panel.join_gradient(geometry_, segment_, into, scale_, is_first);
  }

  void run_tile(const Tile& tile, const Panel<T>& rows, const Panel<T>& columns) {
    Gaps<T>& gaps = scratch_.gaps;
    scratch_.target.enter(tile);
    reduction_.enter(tile);
    gaps.compute(tile, rows, columns);
    if (!needs_gradient())
      weigh<Wanted::kValues>(tile, rows, columns);
    else if (p_.grad_c)
      weigh<Wanted::kAllGradients>(tile, rows, columns);
    else
      weigh<Wanted::kPointGradients>(tile, rows, columns);
    if (needs_grad_p(p_.grad_x)) {
      if (tile.is_diagonal) mirror_triangle(gaps.values, rows.count);
      pull_together(rows, columns, kTile, 1);
    }
    if (!tile.is_diagonal && needs_grad_p(grad_columns())) pull_together(columns, rows, 1, kTile);
    for (int at = 0; at < gaps.slow_count; ++at) {
      run_exact_pair(rows, gaps.slow[at] / kTile, columns, gaps.slow[at] % kTile);
    }
    if constexpr (Reduction::kDoubts) {
      reduction_.settle(tile, [&](int i, int j) { return exact_root(rows, i, columns, j); });
    }
    reduction_.merge(tile);
  }

  // Visits the fast pairs, and replaces each gap with -w, where p_i's gradient has w (p_i - p_j).
  template <Wanted kWanted>
  __attribute__((noinline)) void weigh(const Tile& tile, const Panel<T> rows,
                                       const Panel<T> columns) {
    // Copies, which the compiler knows that no store changes.
    const Curvature<Real> curvature(c_);
    const Target target = scratch_.target;
    const Reduction reduction = reduction_;
    const bool squared = p_.squared;
    T* const values = scratch_.gaps.values;
    // The product of differences has w p_i in it already.
    const Real own_share = scratch_.gaps.from_differences ? 0 : 1;
    const T power = squared ? 2 : 1;
    const Needs needs = Reduction::needs(p_);
    Real loss = 0, grad_c = 0;
    Strip<T> strip;
    for (int j = 0; j < columns.count; j += kLanes<T>) {
      const int count = tile.rows_before(j + kLanes<T>);
      const Real a_j = load(columns.a + j), scale = -2 * power * a_j;
      Pull<T> pull{0, 0};
      if (needs >= Needs::kSlope) strip.take_roots(values + j, rows.a, count, a_j, c_);
      if (needs >= Needs::kDistance) strip.take_logarithms(count, c_);
      for (int i = 0; i < count; ++i) {
        const Real gap2 = load(values + i * kTile + j), a_i = rows.a[i], t = gap2 * (a_i * a_j);
        const Mask<T> is_fast = gap2 >= 0;
        const auto distance = needs == Needs::kT ? Distance<Real>(t, 0, 0)
                                                 : Distance<Real>(t, strip.d[i], strip.slope[i]);
        // The select keeps the value out of a fused multiply-add in some of these loops, so that a
        // loss has the same bits whichever gradients are wanted.
        Real value = distance.value(squared);
        if constexpr (Reduction::kLeavesOut) value = select(is_fast, value, 0);
        const Term<Real> term =
            reduction.add(FastVisit<Real>{i, j, is_fast, t, value}, target.template at<Real>(i, j));
        if constexpr (Reduction::kHasLoss) loss += select(is_fast, term.loss, 0);
        if constexpr (kWanted == Wanted::kValues) continue;

        const Real grad_d = term.weight * distance.factor(squared);
        const Real minus_w = select(is_fast, grad_d * (distance.slope * a_i * scale), 0);
        store(values + i * kTile + j, minus_w);
        rows.row_pulls[i].own += minus_w * own_share;
        rows.row_pulls[i].gap2 += minus_w * gap2;
        pull.own += minus_w;
        pull.gap2 += minus_w * gap2;
        if constexpr (kWanted == Wanted::kAllGradients) {
          grad_c += select(is_fast, grad_d * distance.slope_in_c(curvature), 0);
        }
      }
      if constexpr (kWanted != Wanted::kValues) {
        columns.column_pulls[j / kLanes<T>].own += pull.own * own_share;
        columns.column_pulls[j / kLanes<T>].gap2 += pull.gap2;
      }
    }
    job_.loss += sum_lanes(loss);
    job_.grad_c += power * sum_lanes(grad_c);
  }

  void pull_together(const Panel<T>& own, const Panel<T>& other, int own_step, int other_step) {
    const Product<T> sum{scratch_.gaps.values,
                         own_step,
                         other_step,
                         other.points,
                         other.stride,
                         other.count,
                         own.grad,
                         own.stride,
                         true,
                         &scratch_.ahead,
                         own.points};
    if (scratch_.gaps.from_differences)
      product<Form::kWeightedGap>(sum, own.count, p_.width());
    else
      product<Form::kProduct>(sum, own.count, p_.width());
  }

  TwoRows<T> two_rows(const Panel<T>& rows, int i, const Panel<T>& columns, int j) const {
    return {segment_.template point<T>(*rows.source, rows.start + i),
            segment_.template point<T>(*columns.source, columns.start + j), p_.width()};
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
        reduction_.add(ExactVisit{i, j, exact.root_t(), exact.value(p_.squared)},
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

  const PairProblem& p_;
  PairJob& job_;
  const Geometry geometry_;
  const Layout segment_;
  const Curvature<T> c_;
  const double scale_;
  Scratch scratch_;
  Reduction reduction_;
};

}  // namespace
}  // namespace hyperbolic
