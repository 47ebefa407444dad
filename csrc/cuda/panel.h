// A panel holds the points along one side of a tile in shared memory. Wide points do not fit there
// whole, so it holds one chunk of their coordinates at a time. glossary.h defines the symbols.
#pragma once

#include "cuda/workspace.h"

namespace hyperbolic::cuda {

// This is the number of coordinates in a chunk.
template <class T>
constexpr int kChunk = kPackets * Packet<T>::kSize;

template <class T, int kPoints>
struct Panel {
  // This holds p. A point that is not fast has zeros instead, so that its weights of 0 meet no NaN.
  // The spare packet puts the same packet of neighbouring points in different memory banks.
  Packet<T> chunk[kPoints][kPackets + 1];
  T a[kPoints];
  // Beyond the last point this is NaN, so those pairs are neither fast nor exact.
  T gap_floor[kPoints];
};

// One thread's part in filling a panel, which is some packets of one point. They wait in registers
// between `fetch` and `commit`, so that the next chunk is on its way while this one is in use.
template <class T, int kPoints, class Geometry>
class Loader {
 public:
  // Chooses this thread's point, among the `count` points of `array` from `first` on.
  template <class Segment>
  HYPERBOLIC_DEVICE void aim(const Segment& segment, const Array& array, const Point<T>* points,
                             int64_t first, int count) {
    const int64_t i = first + smaller(my_point(), count - 1);
    const Point<T>& point = points[segment.first_position(array) + i];
    row_ = segment.template point<T>(array, i);
    to_ball_ = point.to_ball, a_ = point.a, gap_floor_ = point.gap_floor;
    is_point_ = my_point() < count;
  }

  // Starts to load this thread's packets of a chunk from global memory.
  HYPERBOLIC_DEVICE void fetch(int chunk, int64_t width) {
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

  // Turns the fetched packets into p, and stores them in the panel.
  HYPERBOLIC_DEVICE void commit(Panel<T, kPoints>& panel) const {
    if (my_point() >= kPoints) return;
#pragma unroll
    for (int n = 0; n < kEach; ++n) {
      Packet<T> v = held_[n];
#pragma unroll
      for (int e = 0; e < v.kSize; ++e) v[e] = a_ == 0 ? 0 : Geometry::to_p(to_ball_, v[e]);
      panel.chunk[my_point()][packet(n)] = v;
    }
    if (packet(0) != 0) return;
    panel.a[my_point()] = a_;
    panel.gap_floor[my_point()] = is_point_ ? gap_floor_ : T(NAN);
  }

 private:
  static constexpr int kLanes = kThreads / kPoints < kPackets ? kThreads / kPoints : kPackets;
  static constexpr int kEach = kPackets / kLanes;
  static constexpr int kPacket = Packet<T>::kSize, kStep = kLanes * kPacket;

  HYPERBOLIC_DEVICE static int my_point() { return threadIdx.x / kLanes; }
  HYPERBOLIC_DEVICE static int packet(int n) { return n * kLanes + threadIdx.x % kLanes; }

  Packet<T> held_[kEach];
  const T* row_;
  T to_ball_, a_, gap_floor_;
  bool is_point_;
};

}  // namespace hyperbolic::cuda
