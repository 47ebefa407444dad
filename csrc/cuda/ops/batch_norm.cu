// CUDA's kernel for every stage of batch norm. ops/batch_norm.h has its arguments, and
// formulas/batch_norm.h explains the vectors and the stages.
//
// A block takes one tile, and four neighbouring lanes share each point. A warp thus reads four
// coordinates of eight points at once, which uses whole sectors of memory within two steps, in
// either memory format. Later passes over the tile find it in cache.
#include "cuda/context.h"
#include "cuda/memory.h"
#include "ops/batch_norm.h"

namespace hyperbolic::batch_norm {

constexpr int kSharingLanes = cuda::kThreads / kTilePoints;

template <class T, class Stage>
class BlockOfStage {
 public:
  HYPERBOLIC_DEVICE explicit BlockOfStage(const Problem& p)
      : p_(p),
        count_(p.points_in(blockIdx.x)),
        slot_(threadIdx.x / kSharingLanes),
        lane_(threadIdx.x % kSharingLanes) {}

  // `sums` has a row for each block.
  HYPERBOLIC_DEVICE void run(double* sums) const {
    const Batch<double> batch = p_.batch<double>(take_shared_dots());
    // A lane that has no point repeats the last one, so that every shuffle has its whole warp.
    Point point{p_.offset(int64_t{blockIdx.x} * kTilePoints + smaller(slot_, count_ - 1)), 0};
    const Answer<double> answer = Stage::at(batch, take_dots(batch, point));
    if constexpr (Stage::kWrites) {
      T* const out = static_cast<T*>(p_.out.data) + point.offset;
      for (int64_t at = lane_; slot_ < count_ && at < p_.width(); at += kSharingLanes)
        out[at * p_.inner()] = answer.vectors[0].combine<Stage::kUsed>(elements(point, at));
    }
    if constexpr (Stage::kVectors + Stage::kNumbers > 0)
      sum(point, answer, sums + blockIdx.x * p_.sums<Stage>());
  }

 private:
  struct Point {
    int64_t offset;
    double k;  // across = x + k mean
  };

  HYPERBOLIC_DEVICE Vectors<double> elements(const Point& point, int64_t at) const {
    const int64_t offset = point.offset + at * p_.inner();
    const double grad = Stage::uses(kGrad) ? static_cast<const T*>(p_.grad.data)[offset] : 0;
    const double x = static_cast<const T*>(p_.x.data)[offset];
    Vectors<double> here = p_.elements<Stage>(at, x, grad);
    if constexpr (Stage::uses(kMean)) here.across = ::fma(point.k, here.mean, x);
    return here;
  }

  // Adds a sum up over so many lanes. The compiler never drops a shuffle, so this does nothing
  // unless the stage uses all the vectors in the set `kNeeded`.
  template <int kNeeded>
  static HYPERBOLIC_DEVICE void collect(double& sum, int lanes = kSharingLanes) {
    if constexpr ((Stage::kUsed & kNeeded) == kNeeded) sum = cuda::sum_lanes(sum, lanes);
  }

  HYPERBOLIC_DEVICE SharedDots take_shared_dots() const {
    SharedDots dots;
    for (int64_t at = threadIdx.x % cuda::kWarp; at < p_.width(); at += cuda::kWarp)
      dots.add(p_.elements<Stage>(at, 0., 0.));
    collect<kMean>(dots.mean_mean, cuda::kWarp), collect<kPull>(dots.mean_pull, cuda::kWarp);
    collect<kBias>(dots.mean_bias, cuda::kWarp), collect<kBias>(dots.bias_bias, cuda::kWarp);
    return dots;
  }

  // Returns the point's dot products, and sets its k.
  HYPERBOLIC_DEVICE Dots<double> take_dots(const Batch<double>& batch, Point& point) const {
    Dots<double> dots;
#pragma unroll 4
    for (int64_t at = lane_; at < p_.width(); at += kSharingLanes)
      dots.add_first(elements(point, at));
    collect<kAcross>(dots.x_x), collect<kMean>(dots.x_mean);
    collect<kGrad>(dots.grad_mean), collect<kGrad>(dots.grad_bias);
    if constexpr (Stage::uses(kMean)) {
      point.k = batch.k(dots);
#pragma unroll 4
      for (int64_t at = lane_; at < p_.width(); at += kSharingLanes)
        dots.add_second(elements(point, at));
      collect<kAcross>(dots.across_across), collect<kGrad>(dots.across_grad);
      collect<kBias>(dots.across_bias), collect<kPull>(dots.across_pull);
    }
    return dots;
  }

  // Writes the tile's sums. Here the four lanes share a coordinate, and divide the points.
  HYPERBOLIC_DEVICE void sum(const Point& my_point, const Answer<double>& my_answer,
                             double* sums) const {
    __shared__ Point points[kTilePoints];
    __shared__ Answer<double> answers[kTilePoints];
    if (lane_ == 0) points[slot_] = my_point, answers[slot_] = my_answer;
    __syncthreads();
    if constexpr (Stage::kVectors > 0) {
      for (int64_t first = 0; first < p_.width(); first += kTilePoints) {
        const int64_t at = smaller(first + slot_, p_.width() - 1);
        double totals[Stage::kVectors] = {};
#pragma unroll 2
        for (int i = lane_; i < count_; i += kSharingLanes) {
          const Vectors<double> here = elements(points[i], at);
          for (int n = 0; n < Stage::kVectors; ++n)
            totals[n] += answers[i].vectors[n].combine<Stage::kUsed>(here);
        }
        for (int n = 0; n < Stage::kVectors; ++n) {
          collect<kAcross>(totals[n]);
          if (lane_ == 0 && at == first + slot_) sums[n * p_.width() + at] = totals[n];
        }
      }
    }
    // Each number has a warp, which has a lane for each point.
    static_assert(kTilePoints == cuda::kWarp);
    const int n = threadIdx.x / cuda::kWarp, i = threadIdx.x % cuda::kWarp;
    if (n < Stage::kNumbers) {
      const double total = cuda::sum_lanes(i < count_ ? answers[i].numbers[n] : 0.);
      if (i == 0) sums[Stage::kVectors * p_.width() + n] = total;
    }
  }

  const Problem& p_;
  const int count_;  // the number of points in this block's tile
  const int slot_;   // which of them this thread works on
  const int lane_;   // among the threads that share it
};

// A multiprocessor should hold this many blocks of a stage. Left to choose, nvcc spills registers
// to fit one more.
template <class Stage>
constexpr int kBlocksOf = Stage::uses(kGrad) ? 4 : 8;

template <class T, class Stage>
__global__ __launch_bounds__(cuda::kThreads,
                             kBlocksOf<Stage>) void stage_kernel(const __grid_constant__ Problem p,
                                                                 double* sums) {
  BlockOfStage<T, Stage>(p).run(sums);
}

// A block of `totals_kernel` takes so many columns, which fill a sector of memory.
constexpr int kTotalsPerBlock = 4, kThreadsPerTotal = cuda::kThreads / kTotalsPerBlock;

// Adds up the rows of `sums`, in a fixed order.
__global__ __launch_bounds__(cuda::kThreads) void totals_kernel(const double* sums, int64_t rows,
                                                                int64_t columns, double factor,
                                                                double* totals) {
  __shared__ double parts[cuda::kThreads];
  const int64_t column = int64_t{blockIdx.x} * kTotalsPerBlock + threadIdx.x % kTotalsPerBlock;
  double part = 0;
  if (column < columns) {
#pragma unroll 8
    for (int64_t row = threadIdx.x / kTotalsPerBlock; row < rows; row += kThreadsPerTotal)
      part += sums[row * columns + column];
  }
  parts[threadIdx.x] = part;
  __syncthreads();
  if (threadIdx.x >= kTotalsPerBlock || column >= columns) return;
  for (int i = 1; i < kThreadsPerTotal; ++i) part += parts[i * kTotalsPerBlock + threadIdx.x];
  totals[column] = factor * part;
}

template <class Step>
__global__ __launch_bounds__(cuda::kThreads) void each_kernel(int64_t count,
                                                              const __grid_constant__ Step step) {
  const int64_t at = int64_t{blockIdx.x} * cuda::kThreads + threadIdx.x;
  if (at < count) step(at);
}

// The GPU as the `Device` that ops/batch_norm.h describes.
class Device {
 public:
  explicit Device(const Context& context) : context_(context) {}

  double* allocate(int64_t count) const {
    return static_cast<double*>(context_.allocate(context_.allocator, count * sizeof(double)));
  }

  template <class Step>
  void for_each(int64_t count, const Step& step) const {
    context_.launch(each_kernel<Step>, divide_up(count, cuda::kThreads), count, step);
  }

  template <class Stage>
  void run(const Problem& p, double* totals, double factor) const {
    const int64_t tiles = p.tiles(), columns = p.sums<Stage>();
    double* const sums = columns > 0 ? allocate(tiles * columns) : nullptr;
    const bool is_single = p.x.dtype == Dtype::kFloat32;
    context_.launch(is_single ? stage_kernel<float, Stage> : stage_kernel<double, Stage>, tiles, p,
                    sums);
    context_.launch(totals_kernel, divide_up(columns, kTotalsPerBlock), sums, tiles, columns,
                    factor, totals);
  }

  void set_factors(const Problem& p, double* factors) const { run<LightCone>(p, factors, 1); }

 private:
  const Context& context_;
};

HYPERBOLIC_REGISTER(Statistics, "batch_statistics", launch_statistics<Device>);
HYPERBOLIC_REGISTER(Forward, "batch_norm", launch_forward<Device>);
HYPERBOLIC_REGISTER(Backward, "batch_norm_backward", launch_backward<Device>);

}  // namespace hyperbolic::batch_norm
