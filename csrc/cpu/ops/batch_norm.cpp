// The CPU's kernel for every stage of batch norm. ops/batch_norm.h has its arguments, and
// formulas/batch_norm.h explains the vectors and the stages.
//
// A tile of points is first copied into scratch memory in float64, with one point in each lane. So
// everything after that copy is the same for both dtypes and for any memory format.
#include "ops/batch_norm.h"

#include "cpu/elementary.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace hyperbolic::batch_norm {

// One coordinate of all the points of a tile. The scratch memory is an array of these.
struct alignas(kScratchAlignment) Coordinate {
  double of_point[kTilePoints];
};

using Kernel = void (*)(const Problem&, Span tiles, Coordinate* x, Coordinate* grad);

namespace {

using Real = Vec<double>;
constexpr int kGroup = kLanes<double>;  // The points of one SIMD vector form a group.
constexpr int kGroups = kTilePoints / kGroup;

// Copies a tile between an array whose points are rows, and the scratch memory.
template <bool kIsRead, class T>
HYPERBOLIC_INLINE void copy_rows(T* rows, int count, int64_t width, Coordinate* tile) {
  for (int first = 0; first < count; first += kGroup) {
    for_each_vector<double>(width, [&](int64_t at, auto lanes) {
      Real square[kGroup];
#pragma GCC unroll 8
      for (int i = 0; i < kGroup; ++i) {
        const T* const row = rows + smaller(first + i, count - 1) * width;
        square[i] =
            kIsRead ? load_as<double>(row + at, lanes) : load(tile[at + i].of_point + first);
      }
      transpose_square(square);
#pragma GCC unroll 8
      for (int i = 0; i < kGroup; ++i) {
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
    // The hardware cannot follow a stream for each coordinate, so the next tile is prefetched.
    for (size_t ahead = 0; ahead < kTilePoints * sizeof(T); ahead += 64)
      __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(run) + count * sizeof(T) + ahead), 0, 2);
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

template <class Stage>
class TileOfStage {
 public:
  // The scratch of x comes to hold `across`, and then what the stage writes.
  HYPERBOLIC_INLINE TileOfStage(const Problem& p, Coordinate* x, Coordinate* grad)
      : p_(p), x_(x), grad_(grad) {}

  HYPERBOLIC_INLINE void run(const Batch<Real>& batch, int64_t index) const {
    copy_tile<true>(p_, p_.x, index, x_);
    if constexpr (Stage::uses(kGrad)) copy_tile<true>(p_, p_.grad, index, grad_);
    Dots<Real> dots[kGroups];
    for (int group = 0; group < kGroups; group += kTogether) take_dots(batch, group, dots + group);
    Answer<Real> answers[kGroups];
#pragma GCC unroll 1
    for (int group = 0; group < kGroups; ++group) {
      answers[group] = Stage::at(batch, dots[group]);
      clear_spare_lanes(answers[group], p_.points_in(index) - group * kGroup);
    }
    if constexpr (Stage::kVectors + Stage::kNumbers > 0) sum(answers, p_.sums.at<double>(0, index));
    if constexpr (Stage::kWrites) {
      for (int group = 0; group < kGroups; group += kTogether) combine(group, answers + group);
      copy_tile<false>(p_, p_.out, index, x_);
    }
  }

 private:
  // So many groups advance together, so that no addition waits for the one before it.
  static constexpr int kTogether = kVectorRegisters / 8;

  HYPERBOLIC_INLINE double* x_at(int64_t at, int group) const {
    return x_[at].of_point + group * kGroup;
  }

  HYPERBOLIC_INLINE Vectors<Real> elements(int64_t at, int group) const {
    const Real grad = Stage::uses(kGrad) ? load(grad_[at].of_point + group * kGroup) : Real(0);
    return p_.elements<Stage>(at, load(x_at(at, group)), grad);
  }

  HYPERBOLIC_INLINE void take_dots(const Batch<Real>& batch, int first, Dots<Real>* found) const {
    Dots<Real> dots[kTogether];
    for (int64_t at = 0; at < p_.width(); ++at) {
#pragma GCC unroll 4
      for (int i = 0; i < kTogether; ++i) dots[i].add_first(elements(at, first + i));
    }
    if constexpr (Stage::uses(kMean)) {
      Real k[kTogether];
      for (int i = 0; i < kTogether; ++i) k[i] = batch.k(dots[i]);
      for (int64_t at = 0; at < p_.width(); ++at) {
#pragma GCC unroll 4
        for (int i = 0; i < kTogether; ++i) {
          Vectors<Real> here = elements(at, first + i);
          here.across = multiply_add(k[i], here.mean, here.across);
          store(x_at(at, first + i), here.across);
          dots[i].add_second(here);
        }
      }
    }
    for (int i = 0; i < kTogether; ++i) found[i] = dots[i];
  }

  // Keeps the lanes from `count` on, which have no point, out of the sums.
  static HYPERBOLIC_INLINE void clear_spare_lanes(Answer<Real>& answer, int count) {
    const auto clear = [&](Real& v) { v = select(lane_numbers<double>() < count, v, Real(0)); };
    for (int n = 0; n < Stage::kNumbers; ++n) clear(answer.numbers[n]);
    for (int n = 0; n < Stage::kVectors; ++n) {
      Vectors<Real>& of = answer.vectors[n];
      clear(of.across), clear(of.grad), clear(of.mean), clear(of.bias);
    }
  }

  HYPERBOLIC_INLINE void sum(const Answer<Real> (&answers)[kGroups], double* sums) const {
    for (int n = 0; n < Stage::kVectors; ++n, sums += p_.width()) {
      // The shared vectors are the same for all points, so their coefficients are added up first.
      Vectors<Real> of[kGroups];
      Real of_mean = 0, of_bias = 0;
      for (int group = 0; group < kGroups; ++group) {
        of[group] = answers[group].vectors[n];
        of_mean += of[group].mean, of_bias += of[group].bias;
      }
      for_each_vector<double>(p_.width(), [&](int64_t first, auto count) {
        Real lanes[kGroup] = {};
#pragma GCC unroll 8
        for (int i = 0; i < kGroup; ++i) {
          const int64_t at = smaller(first + i, p_.width() - 1);
#pragma GCC unroll 4
          for (int group = 0; group < kGroups; ++group)
            lanes[i] += of[group].template combine<Stage::kUsed & kGrad>(elements(at, group));
        }
        Real total = sum_each(lanes);
        if constexpr (Stage::uses(kMean))
          total += sum_lanes(of_mean) * load(p_.mean + first, count);
        if constexpr (Stage::uses(kBias))
          total += sum_lanes(of_bias) * load(p_.bias + first, count);
        store(sums + first, total, count);
      });
    }
    for (int n = 0; n < Stage::kNumbers; ++n) {
      Real total = 0;
      for (const Answer<Real>& answer : answers) total += answer.numbers[n];
      sums[n] = sum_lanes(total);
    }
  }

  HYPERBOLIC_INLINE void combine(int first, const Answer<Real>* answers) const {
    Vectors<Real> of[kTogether];
    for (int i = 0; i < kTogether; ++i) of[i] = answers[i].vectors[0];
    for (int64_t at = 0; at < p_.width(); ++at) {
#pragma GCC unroll 4
      for (int i = 0; i < kTogether; ++i)
        store(x_at(at, first + i), of[i].template combine<Stage::kUsed>(elements(at, first + i)));
    }
  }

  const Problem p_;  // As a copy, it cannot be changed by a store, and so stays in registers.
  Coordinate *const x_, *const grad_;
};

template <class Stage>
HYPERBOLIC_FLATTEN void run_stage(const Problem& p, Span tiles, Coordinate* x, Coordinate* grad) {
  SharedDots shared;
  for (int64_t at = 0; at < p.width(); ++at) shared.add(p.elements<Stage>(at, 0., 0.));
  const Batch<Real> batch = p.batch<Real>(shared);
  const TileOfStage<Stage> tile(p, x, grad);
  for (int64_t done = 0; done < tiles.count; ++done) tile.run(batch, tiles.start + done);
}

}  // namespace

#if HYPERBOLIC_SET == 0
template <class Stage>
void launch_stage(Arguments& arguments, const Context& context) {
  const Problem p = read_op<Problem>(arguments, Stage());
  prefer_huge_pages(p.out);
  const Kernel kernel = compiled_for<Stage, Kernel>(context.set, p);
  const int64_t wanted = p.points() * (p.width() + kRowCost) / kLeastRowCostPerThread;
  const int workers = int(clamp(smaller(wanted, p.tiles()), 1, std::max(context.threads, 1)));
  // A transpose takes whole vectors of coordinates, and the widest vector has 8.
  const int64_t height = round_up(p.width(), 8);
  std::vector<Coordinate> scratch(2 * height * workers);
  run_in_parallel(context, workers, [&](int64_t worker) {
    const int64_t start = p.tiles() * worker / workers, end = p.tiles() * (worker + 1) / workers;
    Coordinate* const mine = scratch.data() + 2 * height * worker;
    kernel(p, {start, end - start}, mine, mine + height);
  });
}
#endif

}  // namespace hyperbolic::batch_norm

namespace hyperbolic {

// Compiles a stage for this unit's instruction set, and registers it.
#define HYPERBOLIC_STAGE(Stage, name)                                                          \
  template <>                                                                                  \
  batch_norm::Kernel compiled<HYPERBOLIC_SET, batch_norm::Stage>(const batch_norm::Problem&) { \
    return batch_norm::run_stage<batch_norm::Stage>;                                           \
  }                                                                                            \
  HYPERBOLIC_REGISTER_ONCE(BatchNorm##Stage, name, batch_norm::launch_stage<batch_norm::Stage>)

HYPERBOLIC_BATCH_NORM_STAGES(HYPERBOLIC_STAGE);
#undef HYPERBOLIC_STAGE

}  // namespace hyperbolic
