// One pass over tiles of pairs: gaps, distances, the task's weights, and both sides' gradients.
#pragma once

#include "cpu/gaps.h"
#include "cpu/strip.h"
#include "cpu/tasks.h"

namespace hyperbolic {
namespace {

template <class T, class TaskType>
class PairWorker {
 public:
  PairWorker(const PairProblem& p, Arena& arena, int64_t most_rows)
      : p_(p),
        c_(p.c.read()),
        rows_(arena, most_rows, p.width()),
        columns_(arena, kTile, p.width()),
        gaps_(p, arena, ahead_),
        task_(p, arena, most_rows) {}

  void run(PairJob& job) {
    const bool is_triangle = p_.is_symmetric() && job.rows.start == job.columns.start;
    segment_ = job.segment;
    rows_.gather(p_, p_.x, segment_, job.rows);
    for (int64_t j = 0; j < job.columns.count; j += kTile) {
      const Span span = job.columns.tile_at(j);
      if (!is_triangle) columns_.gather(p_, p_.is_symmetric() ? p_.x : p_.y, segment_, span);
      const Panel<T> columns = is_triangle ? rows_.block(j) : columns_;
      gaps_.forget_columns();
      task_.begin_columns(job, span);
      const int64_t rows = is_triangle ? j + span.count : job.rows.count;
      for (int64_t i = 0; i < rows; i += kTile) {
        if (i + kTile < rows)
          ahead_.aim(p_, tile_at(job, i + kTile, j));
        else if (j + kTile < job.columns.count)
          ahead_.aim(p_, tile_at(job, 0, j + kTile));
        const Sums sums = run_tile(tile_at(job, i, j), rows_.block(i), columns);
        job.loss += sums.loss;
        job.grad_c += sums.grad_c;
      }
      if (!is_triangle) {
        columns.add_gradient_to(p_, p_.is_symmetric() ? p_.grad_x : p_.grad_y, segment_,
                                job.sets_columns);
      }
    }
    rows_.add_gradient_to(p_, p_.grad_x, segment_, job.sets_rows);
  }

 private:
  using Real = Vec<T>;
  enum class Wanted { kValues, kPointGradients, kAllGradients };

  struct Sums {
    double loss = 0, grad_c = 0;
  };

  Tile tile_at(const PairJob& job, int64_t i, int64_t j) const {
    const Span rows = job.rows.tile_at(i), columns = job.columns.tile_at(j);
    return {job.segment, rows, columns, p_.is_symmetric() && rows.start == columns.start};
  }

  Sums run_tile(const Tile& tile, const Panel<T>& rows, const Panel<T>& columns) {
    task_.begin(tile);
    gaps_.compute(tile, rows, columns);
    Sums sums = p_.grad_c             ? weigh<Wanted::kAllGradients>(tile, rows, columns)
                : p_.needs_gradient() ? weigh<Wanted::kPointGradients>(tile, rows, columns)
                                      : weigh<Wanted::kValues>(tile, rows, columns);
    if (p_.grad_x.given) {
      if (tile.is_diagonal) mirror_triangle(gaps_.values, rows.count);
      pull_together(rows, columns, kTile, 1);
    }
    if (!tile.is_diagonal && (p_.is_symmetric() ? p_.grad_x : p_.grad_y).given) {
      pull_together(columns, rows, 1, kTile);
    }
    for (int at = 0; at < gaps_.slow_count; ++at) {
      run_exact_pair(rows, gaps_.slow[at] / kTile, columns, gaps_.slow[at] % kTile, sums);
    }
    task_.end(tile);
    return sums;
  }

  // Visits the fast pairs, and replaces each gap with -w, where x_i's gradient has w (x_i - x_j).
  template <Wanted kWanted>
  __attribute__((noinline)) Sums weigh(const Tile& tile, const Panel<T> rows,
                                       const Panel<T> columns) {
    // Copies, which the compiler knows that no store changes.
    const Curvature<Real> curvature(c_);
    const TaskType task = task_;
    const bool squared = p_.squared;
    T* const values = gaps_.values;
    // After a Gram product, w x_i joins the multiple of x_i that the margin contributes.
    const Real own_share = gaps_.from_differences ? 0 : 1;
    const T power = squared ? 2 : 1;
    // The points' gradient of a plain distance asks only whether it is 0.
    const bool needs_logarithm = p_.task != PairTask::kDistanceGradient || squared || p_.grad_c;
    Real loss = 0, grad_c = 0;
    Strip<T> strip;
    for (int j = 0; j < columns.count; j += kLanes<T>) {
      const int count = tile.rows_before(j + kLanes<T>);
      const Real a_j = load(columns.a + j), scale = -2 * power * a_j;
      Real sum_w = 0, sum_w_gap2 = 0;
      strip.take_roots(values + j, rows.a, count, a_j, c_);
      if (needs_logarithm) strip.take_logarithms(count, c_);
      for (int i = 0; i < count; ++i) {
        const Real gap2 = load(values + i * kTile + j), a_i = rows.a[i];
        const Mask<T> is_fast = gap2 >= 0;
        const Distance<Real> distance(gap2 * (a_i * a_j), strip.d[i], strip.slope[i]);
        // The select keeps the value out of a fused multiply-add in some of these loops, so that a
        // loss has the same bits whichever gradients are wanted.
        const Real value = distance.value(squared);
        const Term<Real> term =
            task.visit(TaskType::kIsLoss ? select(is_fast, value, 0) : value, i, j);
        if constexpr (TaskType::kIsLoss) loss += select(is_fast, term.loss, 0);
        if constexpr (kWanted == Wanted::kValues) continue;

        const Real grad_d = term.weight * distance.factor(squared);
        const Real minus_w = select(is_fast, grad_d * (distance.slope * a_i * scale), 0);
        store(values + i * kTile + j, minus_w);
        rows.pull_lanes[i] = rows.pull_lanes[i] - minus_w * (gap2 * rows.c_a[i] + own_share);
        sum_w += minus_w;
        sum_w_gap2 += minus_w * gap2;
        if constexpr (kWanted == Wanted::kAllGradients) {
          const Real of_margins = a_i * rows.norm2[i] + a_j * load(columns.norm2 + j);
          const Real of_t = distance.slope * distance.t * of_margins;
          grad_c += select(is_fast, grad_d * (distance.slope_in_c(curvature) + of_t), 0);
        }
      }
      if constexpr (kWanted != Wanted::kValues) {
        const Real minus_pull = sum_w * own_share + sum_w_gap2 * load(columns.c_a + j);
        store(columns.pull + j, load(columns.pull + j) - minus_pull);
      }
    }
    return {sum_lanes(loss), power * sum_lanes(grad_c)};
  }

  void pull_together(const Panel<T>& own, const Panel<T>& other, int own_step, int other_step) {
    const Product<T> sum{gaps_.values, own_step,    other_step, other.points,
                         other.stride, other.count, own.grad,   own.stride,
                         true,         &ahead_,     own.points};
    if (gaps_.from_differences)
      product<Form::kWeightedGap>(sum, own.count, p_.width());
    else
      product<Form::kProduct>(sum, own.count, p_.width());
  }

  __attribute__((noinline)) void run_exact_pair(const Panel<T>& rows, int i,
                                                const Panel<T>& columns, int j, Sums& sums) {
    using Wide = Vec<double>;
    const T* x = p_.point<T>(*rows.source, segment_, rows.start + i);
    const T* y = p_.point<T>(*columns.source, segment_, columns.start + j);
    Wide gap2 = 0;
    for_each_vector<double>(p_.width(), [&](int64_t at, auto lanes) {
      const Wide step = load_as<double>(x + at, lanes) - load_as<double>(y + at, lanes);
      gap2 += step * step;
    });
    const double gap =
        length_of(sum_lanes(gap2), p_.width(), [=](int64_t at) { return double(x[at]) - y[at]; });
    const double xx = rows.exact_norm2[i], yy = columns.exact_norm2[j];
    const auto pair = p_.exact_pair(gap, xx, yy);
    const Term<double> term = task_.visit(pair.value(p_.squared), i, j);
    sums.loss += term.loss;
    if (!p_.needs_gradient() || (TaskType::kIsLoss && term.weight == 0)) return;

    const auto grad = pair.gradient(term.weight, p_.squared, xx, yy);
    sums.grad_c += grad.c;
    T *grad_x = rows.grad + i * rows.stride, *grad_y = columns.grad + j * columns.stride;
    for_each_vector<double>(p_.width(), [&](int64_t at, auto lanes) {
      const Wide u = load_as<double>(x + at, lanes), v = load_as<double>(y + at, lanes);
      const Wide along = pair.along(grad, u - v);
      store(grad_x + at, load_as<double>(grad_x + at) + along + grad.radial * pair.a_x * u);
      store(grad_y + at, load_as<double>(grad_y + at) - along + grad.radial * pair.a_y * v);
    });
  }

  const PairProblem& p_;
  const Curvature<T> c_;
  int64_t segment_ = 0;
  Panel<T> rows_, columns_;
  Lookahead ahead_;
  Gaps<T> gaps_;
  TaskType task_;
};

template <class T, class Use>
void with_pair_worker(const PairProblem& p, Arena& arena, int64_t most_rows, Use use) {
  switch (p.task) {
    case PairTask::kDistances:
      return use(PairWorker<T, Distances<T>>(p, arena, most_rows));
    case PairTask::kDistanceGradient:
      return use(PairWorker<T, DistanceGradient<T>>(p, arena, most_rows));
    case PairTask::kTargetLoss:
      return use(PairWorker<T, TargetLoss<T>>(p, arena, most_rows));
    case PairTask::kTreeLoss:
      return use(PairWorker<T, TreeLoss<T>>(p, arena, most_rows));
    case PairTask::kNearest:
      return use(PairWorker<T, Nearest<T>>(p, arena, most_rows));
  }
}

size_t pair_scratch_bytes(const PairProblem& p, int64_t most_rows) {
  Arena arena{0};
  if (p.x.dtype == Dtype::kFloat32)
    with_pair_worker<float>(p, arena, most_rows, [](auto&&) {});
  else
    with_pair_worker<double>(p, arena, most_rows, [](auto&&) {});
  return arena.next;
}

void run_pair_job(const PairProblem& p, PairJob& job, void* scratch) {
  Arena arena{reinterpret_cast<uintptr_t>(scratch)};
  const auto run = [&](auto&& worker) { worker.run(job); };
  if (p.x.dtype == Dtype::kFloat32)
    with_pair_worker<float>(p, arena, job.rows.count, run);
  else
    with_pair_worker<double>(p, arena, job.rows.count, run);
}

}  // namespace
}  // namespace hyperbolic
