// An optimiser's step on the CPU. ops/step.h has its arguments, and formulas/steps.h explains the
// frame of x, g and m, and the scalar work.
//
// As in a row op, the kernel takes a group of rows at a time, and each row's scalar work has one
// lane. It takes six dot products of each row, and then writes the new point and momentum in place.
// The threads divide the rows of all the tensors among themselves, as if those were one table.
#include "ops/step.h"

#include "cpu/elementary.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace hyperbolic {
namespace {

template <class T, bool kHasMomentum>
class StepGroup {
 public:
  using Real = Vec<double>;
  using Matrix = StepMatrix<T>;

  // If the group has fewer rows than lanes, the spare lanes repeat the last row.
  StepGroup(const StepProblem<T>& p, int64_t first, int count)
      : p_(p), width_(p.width), first_(first), count_(count) {
    for (int r = 0; r < kRows; ++r) points_[r] = p.point(row_of(r));
  }

  HYPERBOLIC_INLINE void run(const StepRule& rule, const Ball<Real>& ball) {
    measure();
    write(p_.step(rule, ball, frame_, numbers()));
  }

 private:
  static constexpr int kRows = kLanes<double>;
  // One pass is enough if at least this fraction of each squared norm lies across x. The value 2
  // gives float64 rows a second pass.
  static constexpr double kLeastFraction = kIsSingle<T> ? 0x1p-16 : 2;
  enum Dot { kXX, kXG, kXM, kGG, kGM, kMM, kDots };
  using Sums = Real[kDots][kRows];  // each row's, as lanes that are yet to be added up

  struct Row {
    Real x, g, m;

    HYPERBOLIC_INLINE Real combined(const InFrame<Real>& of, int r) const {
      const Real sum = of.g.raw[r] * g + of.x.raw[r] * x;
      return kHasMomentum ? sum + of.m.raw[r] * m : sum;
    }
  };

  HYPERBOLIC_INLINE int64_t row_of(int r) const { return first_ + smaller(r, count_ - 1); }
  HYPERBOLIC_INLINE T* of_point(const Matrix& array, int r) const { return array.row(points_[r]); }

  template <class Count>
  HYPERBOLIC_INLINE Row read(int r, int64_t at, Count count) const {
    return {load_as<double>(of_point(p_.x, r) + at, count),
            load_as<double>(p_.grad.row(row_of(r)) + at, count),
            kHasMomentum ? load_as<double>(of_point(p_.momentum, r) + at, count) : 0};
  }

  // Reads as `read` does, but gives only the parts of g and m that lie across x.
  template <class Count>
  HYPERBOLIC_INLINE Row split(int r, int64_t at, Count count) const {
    const Row row = read(r, at, count);
    return {row.x, multiply_add(-frame_.x_in_gradient.raw[r], row.x, row.g),
            kHasMomentum ? multiply_add(-frame_.x_in_momentum.raw[r], row.x, row.m) : 0};
  }

  // Prefetches for the next group of a dense step. Otherwise memory would stand idle until then.
  HYPERBOLIC_INLINE void fetch_ahead(int r, int64_t at) const {
    const auto fetch = [&](const Matrix& array, int64_t row) {
      const int64_t offset = ((row + kRows) * array.stride + at) * sizeof(T);
      __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(array.first) + offset));
    };
    fetch(p_.x, points_[r]), fetch(p_.grad, row_of(r));
    if (kHasMomentum) fetch(p_.momentum, points_[r]);
  }

  template <class Read>
  HYPERBOLIC_INLINE void add_up(Sums& sums, Read read_row) const {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      Real of[kDots] = {};
      for_each_vector<double>(width_, [&](int64_t at, auto count) {
        const auto [x, g, m] = read_row(r, at, count);
        of[kXX] += x * x, of[kXG] += x * g, of[kGG] += g * g;
        if (kHasMomentum) of[kXM] += x * m, of[kGM] += g * m, of[kMM] += m * m;
      });
      for (int dot = 0; dot < kDots; ++dot) sums[dot][r] = of[dot];
    }
  }

  // Computes the frame. For float32 rows, float64 has digits to spare. So the dot products of the
  // parts across x follow from those of the whole vectors, without a second pass, unless such a
  // part nearly vanishes.
  HYPERBOLIC_INLINE void measure() {
    Sums sums;
    add_up(sums, [&](int r, int64_t at, auto count) {
      fetch_ahead(r, at);
      return read(r, at, count);
    });
    const Real xx = sum_each(sums[kXX]), xg = sum_each(sums[kXG]), xm = sum_each(sums[kXM]);
    const Real gg = sum_each(sums[kGG]), gm = sum_each(sums[kGM]), mm = sum_each(sums[kMM]);
    const Real in_g = multiple_of_x(xg, xx), in_m = multiple_of_x(xm, xx);
    frame_ = {xx, in_g, in_m, gg - in_g * xg, gm - in_g * xm, mm - in_m * xm};
    const auto is_sure = frame_.gg >= kLeastFraction * gg && frame_.mm >= kLeastFraction * mm;
    if (!(!is_sure).lanes()) return;

    add_up(sums, [&](int r, int64_t at, auto count) { return split(r, at, count); });
    frame_.gg = select(is_sure, frame_.gg, sum_each(sums[kGG]));
    frame_.gm = select(is_sure, frame_.gm, sum_each(sums[kGM]));
    frame_.mm = select(is_sure, frame_.mm, sum_each(sums[kMM]));
  }

  // Returns the same vector as coefficients of x and of the whole gradient and momentum.
  HYPERBOLIC_INLINE InFrame<Real> unsplit(const InFrame<Real>& v) const {
    return v.plus_x(-v.g * frame_.x_in_gradient - v.m * frame_.x_in_momentum);
  }

  HYPERBOLIC_INLINE RowNumbers<Real> numbers() const {
    const auto gather = [&](const Matrix& array, bool is_by_row) {
      Raw<double> lanes{};
      if (!array.first) return Real(lanes);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) lanes[r] = *array.row(is_by_row ? row_of(r) : points_[r]);
      return Real(lanes);
    };
    return {gather(p_.variance, false), gather(p_.grad_time, true),
            gather(p_.momentum_time, false)};
  }

  HYPERBOLIC_INLINE void write(Stepped<Real> next) const {
    if (kIsSingle<T>) next.x = unsplit(next.x), next.momentum = unsplit(next.momentum);
    for (int r = 0; r < count_; ++r) {
      T *const x = of_point(p_.x, r), *const momentum = of_point(p_.momentum, r);
      for_each_vector<double>(width_, [&](int64_t at, auto count) {
        const Row row = kIsSingle<T> ? read(r, at, count) : split(r, at, count);
        store(x + at, row.combined(next.x, r), count);
        if (kHasMomentum) store(momentum + at, row.combined(next.momentum, r), count);
      });
    }
    fill(p_.variance, next.variance);
    fill(p_.x_time, next.x_time);
    fill(p_.momentum_time, next.momentum_time);
  }

  HYPERBOLIC_INLINE void fill(const Matrix& array, Real values) const {
    const int64_t width = array.width;
    for (int r = 0; array.first && r < count_; ++r) {
      T* const row = of_point(array, r);
      if (width == 1) {
        *row = values.raw[r];
      } else {
        const Vec<T> value = values.raw[r];
        for_each_vector<T>(width, [&](int64_t at, auto count) { store(row + at, value, count); });
      }
    }
  }

  const StepProblem<T>& p_;
  const int64_t width_, first_;
  const int count_;
  int64_t points_[kRows];
  Frame<Real> frame_;
};

template <class T, bool kHasMomentum>
HYPERBOLIC_FLATTEN void step_points(const StepCall& given, const StepTensor& tensor, Span rows) {
  const StepCall call = given;  // The compiler knows that no store changes a local copy.
  const StepProblem<T> problem(call, tensor);
  const StepRule rule = call.rule(tensor);
  const Ball<Vec<double>> ball(call.space, call.space.c(0));
  for (int64_t done = 0; done < rows.count; done += kLanes<double>) {
    const int count = smaller<int64_t>(kLanes<double>, rows.count - done);
    StepGroup<T, kHasMomentum>(problem, rows.start + done, count).run(rule, ball);
  }
}

template <class T>
HYPERBOLIC_FLATTEN void step_elements(const StepCall& call, const StepTensor& tensor, Span span) {
  const EuclideanRule<Vec<T>> rule(call.rule(tensor), call.is_adam);
  const auto start = [&](void* array) {
    return array ? static_cast<T*>(array) + span.start : nullptr;
  };
  T *const xs = start(tensor.x), *const grads = start(tensor.grad);
  T *const momenta = start(tensor.momentum), *const variances = start(tensor.numbers);
  for_each_vector<T>(span.count, [&](int64_t at, auto count) {
    Vec<T> x = load(xs + at, count), momentum = 0, variance = 0;
    if (momenta) momentum = load(momenta + at, count);
    if (variances) variance = load(variances + at, count);
    rule.apply(x, load(grads + at, count), momentum, variance);
    store(xs + at, x, count);
    if (momenta) store(momenta + at, momentum, count);
    if (variances) store(variances + at, variance, count);
  });
}

using StepKernel = void (*)(const StepCall&, const StepTensor&, Span rows);

template <class T>
StepKernel step_kernel_for(const StepCall& call) {
  if (call.is_euclidean) return step_elements<T>;
  return call.has_momentum ? step_points<T, true> : step_points<T, false>;
}

}  // namespace

template <>
StepKernel compiled<HYPERBOLIC_SET, StepCall>(const StepCall& call) {
  return call.is_single ? step_kernel_for<float>(call) : step_kernel_for<double>(call);
}

#if HYPERBOLIC_SET == 0
// Lays the tensors end to end, and gives each thread a stretch of the same cost.
static void launch_step(Arguments& arguments, const Context& context) {
  const StepCall call = read_op<StepCall>(arguments);
  const auto kernel = compiled_for<StepCall, StepKernel>(context.set, call);
  // A stretch holds whole units of rows. In Euclidean space those are whole vectors, so that an
  // element meets the same instructions with any number of threads.
  const int64_t unit = call.is_euclidean ? kTile : 1;
  const auto unit_cost = [&](const StepTensor& t) { return 3 * unit * t.width + kRowCost; };
  std::vector<StepTensor> tensors(arguments.length("x"));
  int64_t total = 0;
  for (size_t index = 0; index < tensors.size(); ++index) {
    const StepTensor& tensor = tensors[index] = call.read_tensor(arguments, index);
    total += divide_up(tensor.rows, unit) * unit_cost(tensor);
  }
  const int workers = threads_for(context, total / kLeastRowCostPerThread);
  run_in_parallel(context, workers, [&](int64_t worker) {
    int64_t before = 0;  // the cost of the earlier tensors
    for (const StepTensor& tensor : tensors) {
      const auto first_row = [&](int64_t of_worker) {
        const int64_t cost = std::max<int64_t>(total * of_worker / workers - before, 0);
        return std::min(cost / unit_cost(tensor) * unit, tensor.rows);
      };
      const int64_t start = first_row(worker), end = first_row(worker + 1);
      if (start < end) kernel(call, tensor, {start, end - start});
      before += divide_up(tensor.rows, unit) * unit_cost(tensor);
    }
  });
}

HYPERBOLIC_REGISTER(Step, "step", launch_step);
#endif

}  // namespace hyperbolic
