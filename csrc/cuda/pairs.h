// All pairwise ops, from differences. A block owns 32 rows and sweeps their columns in tiles of 64.
//
// It visits both triangles of a symmetric problem. In exchange it alone writes its rows' gradients,
// so there are no floating-point atomics and every run gives the same bits.
#pragma once

#include "cuda/panel.h"
#include "cuda/sums.h"
#include "cuda/tasks.h"

namespace hyperbolic::cuda {

HYPERBOLIC_INLINE constexpr bool has_gradient(PairTask task) {
  return task != PairTask::kDistances && task != PairTask::kNearest;
}

template <class T>
struct TileMemory {
  static constexpr int kWeightStride = kRows + Packet<T>::kSize;

  Panel<T, kRows> x;
  Panel<T, kColumns> y;
  alignas(16) T weights[kColumns][kWeightStride];  // a tree's paths, until the weights replace them
  T depths[kColumns];
  unsigned slow[kRows][kColumns / 32];  // the pairs that need the exact path
};

template <class T, PairTask kTask>
class PairBlock {
 public:
  __device__ __forceinline__ PairBlock(const PairProblem& p, int splits, TileMemory<T>& memory)
      : p_(p),
        memory_(memory),
        segment_(p, blockIdx.x / splits),
        c_(p.c.read()),
        splits_(splits),
        rows_(clamp(segment_.rows - segment_.first_row, 0, kRows)),
        scale_(!segment_.is_sound ? NAN
               : rows_            ? p.result_scale(segment_.rows)
                                  : 0) {}

  __device__ __forceinline__ Sums run() {
    if (kHasGradient && p_.grad_x.given) clear_gradient();
    const int own = smaller<int>(threadIdx.x, rows_ - 1);
    if (rows_ > 0 && !segment_.has_point(p_, segment_.first_row + own)) sums_.loss = NAN;
    PathWalk<T> walk(segment_.first_row + own,
                     kIsTree && rows_ > 0 ? depth(segment_.first_row + own) : 0);

    const int64_t tiles = rows_ > 0 ? divide_up(segment_.columns, kColumns) : 0;
    const int64_t home = kIsTree ? segment_.first_row / kColumns : 0;
    for (int64_t step = split(); step < tiles; step += splits_) {
      first_column_ = (step < tiles - home ? home + step : tiles - 1 - step) * kColumns;
      columns_ = smaller<int64_t>(segment_.columns - first_column_, kColumns);
      T gap2[kPerThread][kPerThread] = {}, pull[kPerThread] = {};
      measure_gaps(gap2, step == split());
      if (kIsTree && int(threadIdx.x) < rows_) {
        walk.cross(memory_.depths, first_column_, columns_, &memory_.weights[0][own],
                   memory_.kWeightStride);
      }
      __syncthreads();
      weigh(gap2, pull);
      __syncthreads();
      run_exact_pairs();
      if (kHasGradient && p_.grad_x.given) add_gradient(pull);
      if constexpr (kIsSearch) keep_nearest();
    }
    const double share = scale_ * (p_.is_symmetric() ? 0.5 : 1);
    return {share * sums_.loss, share * sums_.grad_c};
  }

 private:
  static constexpr bool kIsTree = kTask == PairTask::kTreeLoss;
  static constexpr bool kIsLoss = kIsTree || kTask == PairTask::kTargetLoss;
  static constexpr bool kIsSearch = kTask == PairTask::kNearest;
  static constexpr bool kHasGradient = has_gradient(kTask);
  static constexpr int kPacket = Packet<T>::kSize;
  // A thread has 4 x 4 pairs: neighbouring rows, and every 16th column.
  static constexpr int kPerThread = 4, kAcross = kColumns / kPerThread;
  static_assert(kAcross == kPackets && kRows / kPerThread * kAcross == kThreads);

  __device__ __forceinline__ static int row(int r) {
    return threadIdx.x / kAcross * kPerThread + r;
  }
  __device__ __forceinline__ static int column(int k) {
    return threadIdx.x % kAcross + k * kAcross;
  }
  __device__ __forceinline__ int split() const { return blockIdx.x % splits_; }
  __device__ __forceinline__ T depth(int64_t i) const { return p_.depth[segment_.start + i]; }

  __device__ __forceinline__ const T* x_point(int i) const {
    return i < rows_ ? segment_.point<T>(p_, p_.x, segment_.first_row + i) : nullptr;
  }

  __device__ __forceinline__ const T* y_point(int j) const {
    const Array& y = p_.is_symmetric() ? p_.x : p_.y;
    return j < columns_ ? segment_.point<T>(p_, y, first_column_ + j) : nullptr;
  }

  // Each split has its own copy of the gradient, as further items of the batch.
  __device__ __forceinline__ T* grad_point(int i) const {
    return segment_.point<T>(p_, p_.grad_x, segment_.first_row + i) +
           split() * p_.segments * p_.grad_x.stride[0];
  }

  __device__ __forceinline__ void clear_gradient() const {
    const int rows =
        kIsTree ? rows_ : clamp(p_.x.size[1] - segment_.first_row, 0, kRows);  // padding too
    for (int i = threadIdx.x / kWarp; i < rows; i += kThreads / kWarp) {
      T* grad = grad_point(i);
      for (int64_t at = threadIdx.x % kWarp; at < p_.width(); at += kWarp) grad[at] = 0;
    }
  }

  __device__ __forceinline__ void measure_gaps(T (&gap2)[kPerThread][kPerThread], bool is_first) {
    Loader<T, kRows> x(memory_.x, x_point(Loader<T, kRows>::point()), p_.width());
    Loader<T, kColumns> y(memory_.y, y_point(Loader<T, kColumns>::point()), p_.width());
    for (int64_t start = 0; start == 0 || start < p_.width(); start += kChunk<T>) {
      __syncthreads();
      if (is_first)
        x.template load_chunk<true>(start);
      else if (p_.width() > kChunk<T>)
        x.template load_chunk<false>(start);
      y.template load_chunk<true>(start);
      if (kIsTree && int(threadIdx.x) < columns_)
        memory_.depths[threadIdx.x] = depth(first_column_ + threadIdx.x);
      __syncthreads();  // The chunk is in place.
      // Summed by chunks, the rounding error grows with the root of the width.
      T sums[kPerThread][kPerThread] = {};
      const int packets = smaller<int64_t>(divide_up(p_.width() - start, kPacket), kPackets);
      for (int packet = 0; packet < packets; ++packet) {
#pragma unroll
        for (int k = 0; k < kPerThread; ++k) {
          const Packet<T> v = memory_.y.chunk[column(k)][packet];
#pragma unroll
          for (int r = 0; r < kPerThread; ++r) {
            const Packet<T> u = memory_.x.chunk[row(r)][packet];
#pragma unroll
            for (int i = 0; i < kPacket; ++i) sums[r][k] += (u[i] - v[i]) * (u[i] - v[i]);
          }
        }
      }
#pragma unroll
      for (int at = 0; at < kPerThread * kPerThread; ++at) {
        gap2[at / kPerThread][at % kPerThread] += sums[at / kPerThread][at % kPerThread];
      }
    }
    if (is_first) x.publish(c_);
    y.publish(c_);
    if (threadIdx.x < 2 * kRows) memory_.slow[threadIdx.x / 2][threadIdx.x % 2] = 0;
  }

  // Visits the fast pairs. x_i's gradient gains weight (x_i - x_j) and pull x_i.
  __device__ __forceinline__ void weigh(const T (&gap2)[kPerThread][kPerThread],
                                        T (&pull)[kPerThread]) {
    const Curvature<T> curvature(c_);
    T loss = 0, grad_c = 0;
#pragma unroll
    for (int r = 0; r < kPerThread; ++r) {
#pragma unroll
      for (int k = 0; k < kPerThread; ++k) {
        const int i = row(r), j = column(k);
        T& slot = memory_.weights[j][i];
        if (!(gap2[r][k] >= memory_.x.floor[i] + memory_.y.floor[j])) {
          if (i < rows_ && j < columns_)
            atomicOr(&memory_.slow[i][j / 32], 1u << j % 32);
          else
            slot = 0;
          continue;
        }
        const T a_i = memory_.x.a[i], a_j = memory_.y.a[j];
        const Distance<T> distance(gap2[r][k] * (a_i * a_j), curvature);
        const Term<T> term = visit_pair<T>(i, j, distance.value(p_.squared));
        if constexpr (kIsSearch) slot = term.weight;
        if constexpr (kHasGradient) {
          const T grad_d = term.weight * distance.factor(p_.squared) * (p_.squared ? 2 : 1);
          const T grad_t = grad_d * distance.slope, grad_log_t = grad_t * distance.t;
          loss += term.loss;
          slot = 2 * grad_t * (a_i * a_j);
          pull[r] += 2 * curvature.c * grad_log_t * a_i;
          if (p_.grad_c) {
            grad_c += grad_d * distance.slope_in_c(curvature) +
                      grad_log_t * (a_i * T(memory_.x.norm2[i]) + a_j * T(memory_.y.norm2[j]));
          }
        }
      }
    }
    sums_ = {sums_.loss + loss, sums_.grad_c + grad_c};
  }

  template <class Real>
  __device__ __forceinline__ Term<Real> visit_pair(int i, int j, Real value) const {
    return visit<kTask, T, Real>(p_, segment_.index, segment_.first_row + i, first_column_ + j,
                                 value, kIsTree ? memory_.weights[j][i] : 0);
  }

  // A warp takes a row's slow pairs in turn.
  __device__ __forceinline__ void run_exact_pairs() {
    for (int i = threadIdx.x / kWarp; i < rows_; i += kThreads / kWarp) {
      uint64_t slow = memory_.slow[i][0] | uint64_t{memory_.slow[i][1]} << 32;
      for (; slow; slow &= slow - 1) run_exact_pair(i, __ffsll(slow) - 1);
    }
  }

  __device__ __forceinline__ void run_exact_pair(int i, int j) {
    const int lane = threadIdx.x % kWarp;
    const T *x = x_point(i), *y = y_point(j);
    const auto difference = [=](int64_t at) { return double(x[at]) - y[at]; };
    double gap2 = 0;
    for (int64_t at = lane; at < p_.width(); at += kWarp) gap2 += difference(at) * difference(at);
    const double gap = length_of(sum_lanes(gap2), p_.width(), difference);
    const double xx = memory_.x.norm2[i], yy = memory_.y.norm2[j];
    const auto pair = p_.exact_pair(gap, xx, yy);
    double weight = 0;
    if (lane == 0) {
      const Term<double> term = visit_pair(i, j, pair.value(p_.squared));
      memory_.weights[j][i] = kIsSearch ? term.weight : 0;
      sums_.loss += term.loss;
      weight = term.weight;
    }
    weight = __shfl_sync(~0u, weight, 0);
    if (!kHasGradient || (kIsLoss && weight == 0)) return;

    const auto grad = pair.gradient(weight, p_.squared, xx, yy);
    if (lane == 0) sums_.grad_c += grad.c;
    if (!p_.grad_x.given) return;
    T* grad_x = grad_point(i);
    for (int64_t at = lane; at < p_.width(); at += kWarp) {
      grad_x[at] += scale_ * (pair.along(grad, difference(at)) + grad.radial * pair.a_x * x[at]);
    }
  }

  __device__ __forceinline__ void keep_nearest() const {
    __syncthreads();
    if (int(threadIdx.x) >= rows_) return;
    Neighbour* heap = p_.heap(segment_.index, segment_.first_row + threadIdx.x, split());
    const T farthest = heap->distance;
    for (int j = 0; j < columns_; ++j) {
      const T distance = memory_.weights[j][threadIdx.x];
      if (!(distance > farthest)) offer(heap, p_.k, distance, first_column_ + j);
    }
  }

  // Here a thread has its four rows and one packet of the coordinates.
  __device__ __forceinline__ void add_gradient(T (&pull)[kPerThread]) {
    Loader<T, kRows> x(memory_.x, x_point(Loader<T, kRows>::point()), p_.width());
    Loader<T, kColumns> y(memory_.y, y_point(Loader<T, kColumns>::point()), p_.width());
#pragma unroll
    for (int r = 0; r < kPerThread; ++r) pull[r] = sum_lanes(pull[r], kAcross);
    const int packet = threadIdx.x % kAcross;
    for (int64_t start = 0; start < p_.width(); start += kChunk<T>) {
      __syncthreads();
      if (p_.width() > kChunk<T>) {
        x.template load_chunk<false>(start);
        y.template load_chunk<false>(start);
        __syncthreads();
      }
      Packet<T> own[kPerThread], sums[kPerThread] = {};
#pragma unroll
      for (int r = 0; r < kPerThread; ++r) own[r] = memory_.x.chunk[row(r)][packet];
      for (int j = 0; j < columns_; ++j) {
        const Packet<T> other = memory_.y.chunk[j][packet];
#pragma unroll
        for (int r = 0; r < kPerThread; ++r) {
          const T weight = memory_.weights[j][row(r)];
#pragma unroll
          for (int i = 0; i < kPacket; ++i) sums[r][i] += weight * (own[r][i] - other[i]);
        }
      }
      const int64_t at = start + packet * kPacket;
#pragma unroll
      for (int r = 0; r < kPerThread; ++r) {
        if (row(r) >= rows_) continue;
        T* grad = grad_point(row(r));
        Packet<T> total = load(grad, at, p_.width());
#pragma unroll
        for (int i = 0; i < kPacket; ++i)
          total[i] += T(scale_) * (sums[r][i] + pull[r] * own[r][i]);
        store(grad, at, p_.width(), total);
      }
    }
  }

  const PairProblem& p_;
  TileMemory<T>& memory_;
  const Segment segment_;
  const double c_;
  const int splits_, rows_;
  const double scale_;
  int64_t first_column_ = 0;
  int columns_ = 0;
  Sums sums_{0, 0};
};

// Asked to fit more blocks on a multiprocessor, the kernels with a gradient would spill.
template <class T, PairTask kTask>
__global__ __launch_bounds__(kThreads, has_gradient(kTask) ? 2 : 3) void pair_kernel(
    const __grid_constant__ PairProblem p, const Workspace work) {
  __shared__ TileMemory<T> memory;
  const Sums sums = PairBlock<T, kTask>(p, work.splits, memory).run();
  if (has_gradient(kTask) && work.sums) finish_sums<T>(p, work, sums);
}

}  // namespace hyperbolic::cuda
