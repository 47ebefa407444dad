// One side of a tile in shared memory, a chunk of the coordinates at a time.
#pragma once

#include "cuda/segments.h"
#include "formulas/pairs.h"

namespace hyperbolic::cuda {

constexpr int kPackets = 16;  // per row of a chunk

template <class T>
constexpr int kChunk = kPackets * Packet<T>::kSize;

template <class T, int kPoints>
struct Panel {
  // The spare packet puts the same column of neighbouring rows in different banks.
  Packet<T> chunk[kPoints][kPackets + 1];
  T a[kPoints];      // 1 / (1 - c|x|^2), or 0 for a point that is not fast
  T floor[kPoints];  // a pair is fast only if its squared gap reaches the sum of its floors
  double norm2[kPoints];
};

// A thread's part in filling a panel: a share of one point, whose norm it sums on the way.
template <class T, int kPoints>
class Loader {
 public:
  static constexpr int kLanes = kThreads / kPoints;

  __device__ __forceinline__ static int point() { return threadIdx.x / kLanes; }

  // `row` is null for a point beyond the end.
  __device__ __forceinline__ Loader(Panel<T, kPoints>& panel, const T* row, int64_t width)
      : panel_(panel), row_(row), width_(width) {}

  template <bool kMeasure>
  __device__ __forceinline__ void load_chunk(int64_t start) {
#pragma unroll
    for (int step = 0; step < kPackets / kLanes; ++step) {
      const int packet = step * kLanes + threadIdx.x % kLanes;
      Packet<T> v = row_ ? load(row_, start + packet * Packet<T>::kSize, width_) : Packet<T>{};
#pragma unroll
      for (int i = 0; i < v.kSize; ++i) {
        const T size = ::fabs(v[i]);
        if constexpr (kMeasure) {
          norm2_.add_square(size);
          tiny_ |= size != 0 && size < FastRange<T>::kTinyCoordinate;
        }
        // Such a point is not fast, and its weights of 0 must not meet a NaN.
        if (!(size < FastRange<T>::kHugeCoordinate)) v[i] = 0;
      }
      panel_.chunk[point()][packet] = v;
    }
  }

  // After every chunk has been measured.
  __device__ __forceinline__ void publish(double c) const {
    const double norm2 = sum_lanes(norm2_.total, kLanes), a = 1 / Margin(1 - c * norm2).value;
    const bool has_tiny = sum_lanes(tiny_, kLanes),
               is_fast = row_ && FastRange<T>::holds(c, norm2, a);
    if (threadIdx.x % kLanes != 0) return;
    panel_.norm2[point()] = norm2;
    panel_.a[point()] = is_fast ? a : 0;
    panel_.floor[point()] = !is_fast ? T(INFINITY) : has_tiny ? FastRange<T>::kTinyGap2 : 0;
  }

 private:
  Panel<T, kPoints>& panel_;
  const T* const row_;
  const int64_t width_;
  Norm2<T> norm2_;
  int tiny_ = 0;
};

}  // namespace hyperbolic::cuda
