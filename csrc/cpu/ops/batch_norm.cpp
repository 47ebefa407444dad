// The CPU's kernel for every stage of batch norm. ops/batch_norm.h has its arguments, and
// formulas/batch_norm.h explains the vectors and the stages.
//
// A tile of points is first copied into scratch memory in float64, with one point in each lane. So
// everything after that copy is the same for both dtypes and for any memory format.
#include "ops/batch_norm.h"

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/twice.h"

namespace hyperbolic::batch_norm {

// One coordinate of all the points of a tile. The scratch memory is an array of these.
struct alignas(kScratchAlignment) Coordinate {
  double of_point[kTilePoints];
};

// Adds the sums of these tiles to `sums`. x and grad are scratch memory.
using Kernel = void (*)(const Problem&, const SharedDots&, Span tiles, double* sums, Coordinate* x,
                        Coordinate* grad);

namespace {

// A `Real` holds a group of points, in as many vectors as leave registers for their dot products.
using Real =
    std::conditional_t<kVectorRegisters == 32, Twice<Twice<Vec<double>>>, Twice<Vec<double>>>;
constexpr int kGroupPoints = sizeof(Real) / sizeof(double), kGroups = kTilePoints / kGroupPoints;
constexpr int kSide = kLanes<double>;  // A transpose takes a square of this side.

template <class Group = Real>
HYPERBOLIC_INLINE Group load_group(const double* from) {
  if constexpr (sizeof(Group) == kVectorBytes) {
    return load(from);
  } else {
    using Half = decltype(Group::low);
    return {load_group<Half>(from), load_group<Half>(from + sizeof(Half) / sizeof(double))};
  }
}

HYPERBOLIC_INLINE void store_group(double* to, Vec<double> group) { store(to, group); }
template <class Half>
HYPERBOLIC_INLINE void store_group(double* to, const Twice<Half>& group) {
  store_group(to, group.low), store_group(to + sizeof(Half) / sizeof(double), group.high);
}

// Copies a tile between an array whose points are rows, and the scratch memory.
template <bool kIsRead, class T>
HYPERBOLIC_INLINE void copy_rows(T* rows, int count, int64_t width, Coordinate* tile) {
  for (int first = 0; first < count; first += kSide) {
    for_each_vector<double>(width, [&](int64_t at, auto lanes) {
      Vec<double> square[kSide];
#pragma GCC unroll 8
      for (int i = 0; i < kSide; ++i) {
        const T* const row = rows + smaller(first + i, count - 1) * width;
        square[i] =
            kIsRead ? load_as<double>(row + at, lanes) : load(tile[at + i].of_point + first);
      }
      transpose_square(square);
#pragma GCC unroll 8
      for (int i = 0; i < kSide; ++i) {
        if (kIsRead)
          store(tile[at + i].of_point + first, square[i]);
        else if (first + i < count)
          store(rows + (first + i) * width + at, square[i], lanes);
      }
    });
  }
}

// Copies `count` points that lie side by side in an array, to or from the tile's points from
// `first` on.
template <bool kIsRead, class T>
HYPERBOLIC_INLINE void copy_run(const Problem& p, T* run, int first, int count, Coordinate* tile) {
  const int64_t width = p.width(), stride = p.inner();
  for (int64_t at = 0; at < width; ++at, run += stride) {
    double* const scratch = tile[at].of_point + first;
    for_each_vector<double>(count, [&](int64_t point, auto lanes) {
      if (kIsRead)
        store(scratch + point, load_as<double>(run + point, lanes), lanes);
      else
        store(run + point, load(scratch + point, lanes), lanes);
    });
  }
}

template <bool kIsRead, class T>
HYPERBOLIC_INLINE void copy_as(const Problem& p, T* array, int64_t index, Coordinate* tile) {
  const int64_t start = index * kTilePoints;
  const int count = p.points_in(index);
  if (p.inner() == 1) return copy_rows<kIsRead>(array + p.offset(start), count, p.width(), tile);
  for (int done = 0, run; done < count; done += run) {
    run = smaller<int64_t>(count - done, p.inner() - (start + done) % p.inner());
    copy_run<kIsRead>(p, array + p.offset(start + done), done, run, tile);
  }
}

// Reads the tile with this index from an array, or writes it there. All stages share this code.
template <bool kIsRead>
__attribute__((noinline)) HYPERBOLIC_FLATTEN void copy_tile(const Problem& p, const Array& array,
                                                            int64_t index, Coordinate* tile) {
  // The lanes that have no point must hold finite numbers.
  if (kIsRead && p.points_in(index) < kTilePoints) memset(tile, 0, p.width() * sizeof *tile);
  if (array.dtype == Dtype::kFloat32)
    copy_as<kIsRead>(p, static_cast<float*>(array.data), index, tile);
  else
    copy_as<kIsRead>(p, static_cast<double*>(array.data), index, tile);
}

// Prefetches a tile of an array, a little for each coordinate that the kernel works on. Otherwise
// memory would stand idle during that work, and the next copy would wait for it.
class TileAhead {
 public:
  HYPERBOLIC_INLINE TileAhead(const Problem& p, const Array& array, int64_t offset)
      : size_(array.dtype == Dtype::kFloat32 ? sizeof(float) : sizeof(double)),
        start_(uintptr_t(array.data) + offset * size_),
        step_((p.inner() < kTilePoints ? kTilePoints : p.inner()) * size_) {}

  HYPERBOLIC_INLINE void fetch(int64_t at) const {
    const uintptr_t first = start_ + at * step_;
    __builtin_prefetch(reinterpret_cast<const void*>(first), 0, 2);
    __builtin_prefetch(reinterpret_cast<const void*>(first + kTilePoints / 2 * size_), 0, 2);
  }

 private:
  uintptr_t size_, start_, step_;  // `start_` is no pointer, since it may be past the end.
};

template <class Stage>
class TileOfStage {
 public:
  // The scratch of x comes to hold `across`, and then what the stage writes.
  HYPERBOLIC_INLINE TileOfStage(const Problem& p, Coordinate* x, Coordinate* grad)
      : p_(p), x_(x), grad_(grad) {}

  HYPERBOLIC_INLINE void run(const Batch<Real>& batch, int64_t index, double* sums) const {
    copy_tile<true>(p_, p_.x, index, x_);
    if constexpr (Stage::uses(kGrad)) copy_tile<true>(p_, p_.grad, index, grad_);
    Answer<Real> answers[kGroups];
#pragma GCC unroll 1
    for (int group = 0; group < kGroups; ++group) {
      answers[group] = Stage::at(batch, take_dots(batch, index, group));
      if constexpr (Stage::kWrites) combine(answers[group].vectors[0], group);
    }
    if constexpr (Stage::kWrites) copy_tile<false>(p_, p_.out, index, x_);
    if (p_.points_in(index) < kTilePoints) clear_spare_lanes(answers, p_.points_in(index));
    add_sums(answers, sums);
  }

 private:
  HYPERBOLIC_INLINE double* x_at(int64_t at, int group) const {
    return x_[at].of_point + group * kGroupPoints;
  }

  HYPERBOLIC_INLINE Vectors<Real> elements(int64_t at, int group) const {
    const double* const grad = grad_[at].of_point + group * kGroupPoints;
    return p_.elements<Stage>(at, load_group(x_at(at, group)),
                              Stage::uses(kGrad) ? load_group(grad) : Real(0));
  }

  HYPERBOLIC_INLINE Dots<Real> take_dots(const Batch<Real>& batch, int64_t index, int group) const {
    const int64_t next = p_.offset((index + 1) * kTilePoints);
    const TileAhead x(p_, p_.x, next), grad(p_, p_.grad, next), out(p_, p_.out, next);
    Dots<Real> dots;
    for (int64_t at = 0; at < p_.width(); ++at) {
      x.fetch(at);
      dots.add_first(elements(at, group));
    }
    const Real k = batch.k(dots);
    for (int64_t at = 0; Stage::uses(kMean) && at < p_.width(); ++at) {
      if constexpr (Stage::uses(kGrad)) grad.fetch(at);
      if constexpr (Stage::kWrites) out.fetch(at);
      Vectors<Real> here = elements(at, group);
      here.across = multiply_add(k, here.mean, here.across);
      if constexpr (Stage::kWrites || Stage::kVectors > 0)
        store_group(x_at(at, group), here.across);
      dots.add_second(here);
    }
    return dots;
  }

  HYPERBOLIC_INLINE void combine(const Vectors<Real> of, int group) const {
    for (int64_t at = 0; at < p_.width(); ++at)
      store_group(x_at(at, group), of.combine<Stage::kUsed>(elements(at, group)));
  }

  // Keeps the lanes from `count` on, which have no point, out of the sums.
  static HYPERBOLIC_INLINE void clear_spare_lanes(Answer<Real> (&answers)[kGroups], int count) {
    Coordinate places;
    for (int point = 0; point < kTilePoints; ++point) places.of_point[point] = point;
    for (int group = 0; group < kGroups; ++group) {
      const auto has_point = load_group(places.of_point + group * kGroupPoints) < count;
      const auto clear = [&](Real& v) { v = select(has_point, v, Real(0)); };
      for (int n = 0; n < Stage::kNumbers; ++n) clear(answers[group].numbers[n]);
      for (int n = 0; n < Stage::kVectors; ++n) {
        Vectors<Real>& of = answers[group].vectors[n];
        clear(of.across), clear(of.grad), clear(of.mean), clear(of.bias);
      }
    }
  }

  template <class Term>
  static HYPERBOLIC_INLINE Vec<double> sum_over_groups(Term term) {
    Real total = term(0);
    for (int group = 1; group < kGroups; ++group) total += term(group);
    return folded(total);
  }

  HYPERBOLIC_INLINE void add_sums(const Answer<Real> (&answers)[kGroups], double* sums) const {
#pragma GCC unroll 1
    for (int n = 0; n < Stage::kVectors; ++n, sums += p_.width()) {
      Vectors<Real> of[kGroups];
      for (int group = 0; group < kGroups; ++group) of[group] = answers[group].vectors[n];
      // The shared vectors are the same for all points, so their coefficients are added up first.
      const double of_mean = sum_lanes(sum_over_groups([&](int group) { return of[group].mean; }));
      const double of_bias = sum_lanes(sum_over_groups([&](int group) { return of[group].bias; }));
      for_each_vector<double>(p_.width(), [&](int64_t first, auto count) {
        Vec<double> lanes[kSide];
#pragma GCC unroll 8
        for (int i = 0; i < kSide; ++i) {
          lanes[i] = sum_over_groups([&](int group) {
            const Real across = load_group(x_at(first + i, group)) * of[group].across;
            if constexpr (!Stage::uses(kGrad)) return across;
            return across +
                   load_group(grad_[first + i].of_point + group * kGroupPoints) * of[group].grad;
          });
        }
        Vec<double> total = sum_each(lanes);
        if constexpr (Stage::uses(kMean)) total += of_mean * load(p_.mean + first, count);
        if constexpr (Stage::uses(kBias)) total += of_bias * load(p_.bias + first, count);
        store(sums + first, load(sums + first, count) + total, count);
      });
    }
    for (int n = 0; n < Stage::kNumbers; ++n)
      sums[n] += sum_lanes(sum_over_groups([&](int group) { return answers[group].numbers[n]; }));
  }

  const Problem p_;  // As a copy, it cannot be changed by a store, and so stays in registers.
  Coordinate *const x_, *const grad_;
};

template <class Stage>
HYPERBOLIC_FLATTEN void run_stage(const Problem& p, const SharedDots& shared, Span tiles,
                                  double* sums, Coordinate* x, Coordinate* grad) {
  const Batch<Real> batch = p.batch<Real>(shared);
  const TileOfStage<Stage> tile(p, x, grad);
  for (int64_t done = 0; done < tiles.count; ++done) tile.run(batch, tiles.start + done, sums);
}

}  // namespace

#if HYPERBOLIC_SET == 0
// The CPU as the `Device` that ops/batch_norm.h describes.
class Device {
 public:
  explicit Device(const Context& context) : context_(context) {}

  double* allocate(int64_t count) { return allocations_.emplace_back(count).data(); }

  template <class Step>
  void for_each(int64_t count, const Step& step) const {
    for (int64_t at = 0; at < count; ++at) step(at);
  }

  // The tiles are cut into parts that each have their own sums. Neither the parts nor the order of
  // any addition depends on the number of threads.
  template <class Stage>
  void run(const Problem& p, double* totals, double factor) {
    prefer_huge_pages(p.out);
    SharedDots shared;
    for (int64_t at = 0; at < p.width(); ++at) shared.add(p.elements<Stage>(at, 0., 0.));
    const Kernel kernel = compiled_for<Stage, Kernel>(context_.set, p);
    const int64_t tiles = p.tiles(), parts = smaller(tiles, kMostParts);
    const int64_t wanted = p.points() * (p.width() + kRowCost) / kLeastRowCostPerThread;
    const int workers = int(clamp(smaller(wanted, parts), 1, std::max(context_.threads, 1)));
    // The kernels take whole vectors of coordinates, and the widest vector has 8.
    const int64_t height = round_up(p.width(), 8), stride = round_up(p.sums<Stage>(), 8);
    scratch_.resize(2 * height * workers);
    double* const sums = allocate(parts * stride);

    run_in_parallel(context_, workers, [&](int64_t worker) {
      Coordinate* const mine = scratch_.data() + 2 * height * worker;
      for (int64_t part = parts * worker / workers; part < parts * (worker + 1) / workers; ++part) {
        const int64_t start = tiles * part / parts, end = tiles * (part + 1) / parts;
        kernel(p, shared, {start, end - start}, sums + part * stride, mine, mine + height);
      }
    });
    for (int64_t at = 0; at < p.sums<Stage>(); ++at) {
      double total = 0;
      for (int64_t part = 0; part < parts; ++part) total += sums[part * stride + at];
      totals[at] = factor * total;
    }
  }

  // `p.mean` holds the sums of `Direction`. The textbook takes the factors from those, which saves
  // a pass, but cancels by the square of the mean's height. For float32 points and a low mean,
  // float64 can afford that.
  void set_factors(const Problem& p, double* factors) {
    double norm2 = 0;
    for (int64_t at = 0; at < p.width(); ++at) norm2 += p.mean[at] * p.mean[at];
    const double heights = p.mean[p.width()], along = square_root(p.space.c(0) * norm2);
    factors[0] = heights + along, factors[1] = heights - along;
    const bool is_low = heights < kLowHeight * square_root(factors[0] * factors[1]);
    if (!is_low || p.x.dtype != Dtype::kFloat32) run<LightCone>(p, factors, 1);
  }

 private:
  static constexpr int64_t kMostParts = 64;
  static constexpr double kLowHeight = 8;
  const Context& context_;
  std::vector<std::vector<double>> allocations_;
  std::vector<Coordinate> scratch_;
};
#endif

}  // namespace hyperbolic::batch_norm

namespace hyperbolic {

// Compiles a stage for this unit's instruction set.
#define HYPERBOLIC_STAGE(Stage)                                                                \
  template <>                                                                                  \
  batch_norm::Kernel compiled<HYPERBOLIC_SET, batch_norm::Stage>(const batch_norm::Problem&) { \
    return batch_norm::run_stage<batch_norm::Stage>;                                           \
  }

HYPERBOLIC_STAGE(Direction)
HYPERBOLIC_STAGE(LightCone)
HYPERBOLIC_STAGE(Deviation)
HYPERBOLIC_STAGE(Normalise)
HYPERBOLIC_STAGE(SharedGradients)
HYPERBOLIC_STAGE(PointGradients)
#undef HYPERBOLIC_STAGE

namespace batch_norm {
HYPERBOLIC_REGISTER_ONCE(Statistics, "batch_statistics", launch_statistics<Device>);
HYPERBOLIC_REGISTER_ONCE(Forward, "batch_norm", launch_forward<Device>);
HYPERBOLIC_REGISTER_ONCE(Backward, "batch_norm_backward", launch_backward<Device>);
}  // namespace batch_norm

}  // namespace hyperbolic
