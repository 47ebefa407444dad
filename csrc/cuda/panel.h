// One side of a tile in shared memory, a chunk of the coordinates at a time.
#pragma once

#include "cuda/workspace.h"

namespace hyperbolic::cuda {

constexpr int kPackets = 16;  // per row of a chunk

template <class T>
constexpr int kChunk = kPackets * Packet<T>::kSize;

template <class T, int kPoints>
struct Panel {
  // p, or zeros for a point that is not fast: its weights of 0 must not meet a NaN. The spare
  // packet puts the same column of neighbouring rows in different banks.
  Packet<T> chunk[kPoints][kPackets + 1];
  T a[kPoints];
  T floor[kPoints];  // NaN beyond the last point, whose pairs are then neither fast nor exact
};

// A thread's part in filling a panel: some packets of one point. They wait in registers between
// `fetch` and `commit`, so that the next chunk is on its way while this one is used.
template <class T, int kPoints, bool kStretches>
class Loader {
 public:
  // At the `count` points of `array` from `first` on.
  template <class Layout>
  __device__ __forceinline__ void aim(const Layout& segment, const Array& array,
                                      const Point<T>* points, int64_t first, int count) {
    const int64_t i = first + smaller(own_point(), count - 1);
    const Point<T>& point = points[segment.first_position(array) + i];
    row_ = segment.template point<T>(array, i);
    stretch_ = point.stretch, a_ = point.a, floor_ = point.floor;
    is_point_ = own_point() < count;
  }

  __device__ __forceinline__ void fetch(int chunk, int64_t width) {
    const T* start = row_ + int64_t{chunk} * kChunk<T>;
    int left = smaller<int64_t>(width - int64_t{chunk} * kChunk<T>, kChunk<T>);
    const bool is_in_packets = left % kPacket == 0 && is_aligned(start);
    start += packet(0) * kPacket, left -= packet(0) * kPacket;
#pragma unroll
    for (int n = 0; n < kEach; ++n) held_[n] = {};
    if (is_in_packets) {
#pragma unroll
      for (int n = 0; n < kEach; ++n) {
        if (n * kStep < left) held_[n] = *reinterpret_cast<const Packet<T>*>(start + n * kStep);
      }
    } else {
#pragma unroll
      for (int n = 0; n < kEach; ++n) {
#pragma unroll
        for (int e = 0; e < kPacket; ++e) {
          if (n * kStep + e < left) held_[n][e] = start[n * kStep + e];
        }
      }
    }
  }

  __device__ __forceinline__ void commit(Panel<T, kPoints>& panel) const {
    if (own_point() >= kPoints) return;
#pragma unroll
    for (int n = 0; n < kEach; ++n) {
      Packet<T> v = held_[n];
#pragma unroll
      for (int e = 0; e < v.kSize; ++e) v[e] = a_ == 0 ? 0 : kStretches ? stretch_ * v[e] : v[e];
      panel.chunk[own_point()][packet(n)] = v;
    }
    if (packet(0) != 0) return;
    panel.a[own_point()] = a_;
    panel.floor[own_point()] = is_point_ ? floor_ : T(NAN);
  }

 private:
  static constexpr int kLanes = kThreads / kPoints < kPackets ? kThreads / kPoints : kPackets;
  static constexpr int kEach = kPackets / kLanes;
  static constexpr int kPacket = Packet<T>::kSize, kStep = kLanes * kPacket;

  __device__ __forceinline__ static int own_point() { return threadIdx.x / kLanes; }
  __device__ __forceinline__ static int packet(int n) { return n * kLanes + threadIdx.x % kLanes; }

  Packet<T> held_[kEach];
  const T* row_;
  T stretch_, a_, floor_;
  bool is_point_;
};

}  // namespace hyperbolic::cuda
