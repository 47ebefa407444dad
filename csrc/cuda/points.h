// The steps for each point that come prepare_points and write_gradients the pairs. A block takes
// one slot of points, and four lanes share each point's coordinates. geometries/geometry.h explains
// both steps.
#pragma once

#include "cuda/tiles.h"
#include "cuda/workspace.h"
#include "geometries/geometry.h"

namespace hyperbolic::cuda {

// Has the geometry prepare the slot from `first` on, of a segment with `count` points in `array`.
template <class T, class Geometry, class Segment>
HYPERBOLIC_DEVICE void prepare_points(const Geometry& geometry, const Segment& segment,
                                      const Array& array, int64_t first, int64_t count,
                                      Point<T>* points) {
  const int64_t i = first + threadIdx.x / kLanesPerPoint, width = i < count ? array.size[2] : 0;
  const int lane = threadIdx.x % kLanesPerPoint;
  const T* x = i < count ? segment.template point<T>(array, i) : nullptr;
  Norm2<T> sum;
  int tiny = 0;
#pragma unroll 4
  for (int64_t at = lane * Packet<T>::kSize; at < width; at += kLanesPerPoint * Packet<T>::kSize) {
    const Packet<T> v = load(x, at, width);
#pragma unroll
    for (int e = 0; e < v.kSize; ++e) {
      sum.add_square(v[e]);
      tiny |= v[e] != 0 && ::fabs(v[e]) < FastRange<T>::kTinyCoordinate;
    }
  }
  const double norm2 = sum_lanes(sum.total, kLanesPerPoint);
  const T tiny_floor = sum_lanes(tiny, kLanesPerPoint) ? FastRange<T>::kTinyGap2 : 0;
  if (i >= count || lane != 0) return;
  const PreparedPoint point = geometry.template prepare<T>(norm2);
  points[segment.first_position(array) + i] =
      point.is_fast ? Point<T>{norm2, T(point.to_ball), T(point.a), T(point.gap_floor) + tiny_floor}
                    : Point<T>{norm2, 0, 0, T(INFINITY)};
}

// Adds up the splits' gradients of p and log a for the slot from `first` on. It takes them back to
// x, and writes `scale` times the result. Returns this thread's part of what the points add to the
// gradient of c.
template <class T, class Geometry, class Segment>
HYPERBOLIC_DEVICE double write_gradients(const PairProblem& p, const Workspace<T, Geometry>& work,
                                         const Segment& segment, int64_t first, double scale) {
  constexpr int kPacket = Packet<T>::kSize;
  const Geometry geometry(p.space, p.space.c(segment.index));
  const int64_t i = first + threadIdx.x / kLanesPerPoint,
                position = segment.first_position(p.x) + i;
  const int lane = threadIdx.x % kLanesPerPoint;
  const bool is_point = i < segment.count;
  const int splits = is_point ? work.splits : 0;  // Padding has no pairs, and is never read.
  // Calls `use(at, x, grad_p)` for each of this lane's packets.
  const auto for_each_packet = [&](auto use) {
#pragma unroll 1
    for (int64_t packet = lane; packet < work.packets; packet += kLanesPerPoint) {
      double grad_p[kPacket] = {};
#pragma unroll 4
      for (int split = 0; split < splits; ++split) {
        const Packet<T> part = work.grad_p_at(split, position)[packet];
#pragma unroll
        for (int e = 0; e < kPacket; ++e) grad_p[e] += part[e];
      }
      const int64_t at = packet * kPacket;
      use(at, is_point ? load(segment.template point<T>(p.x, i), at, p.width()) : Packet<T>{},
          grad_p);
    }
  };

  double grad_log_a = 0, x_dot_grad_p = 0;
#pragma unroll 4
  for (int split = 0; split < splits; ++split) {
    grad_log_a += work.grad_log_a[split * work.positions + position];
  }
  if constexpr (Geometry::kMapsToBall) {
    for_each_packet([&](int64_t, const Packet<T>& x, const double* grad_p) {
#pragma unroll
      for (int e = 0; e < kPacket; ++e) x_dot_grad_p += x[e] * grad_p[e];
    });
    x_dot_grad_p = sum_lanes(x_dot_grad_p, kLanesPerPoint);
  }
  const PointGradient of_point =
      is_point ? geometry.point_gradient(work.x[position].norm2, x_dot_grad_p, grad_log_a)
               : PointGradient{};
  // A word whose index is out of range has no row, and must not write to another word's.
  if (p.grad_x.given && i < segment.padded_count && segment.has_point(i)) {
    const double of_grad_p = is_point ? scale * of_point.of_grad_p : 0;
    const double of_x = is_point ? scale * of_point.of_x : 0;
    T* row = segment.template point<T>(p.grad_x, i);
    for_each_packet([&](int64_t at, const Packet<T>& x, const double* grad_p) {
      double exact[kPacket] = {};
#pragma unroll 4
      for (int split = 0; Geometry::kMapsToBall && split < splits; ++split) {
        const Packet<T> part = work.exact_grad_at(split, position)[at / kPacket];
#pragma unroll
        for (int e = 0; e < kPacket; ++e) exact[e] += scale * part[e];
      }
      Packet<T> grad;
#pragma unroll
      for (int e = 0; e < kPacket; ++e) {
        // A point whose pairs were all left out may not be finite.
        const double through_p = of_grad_p * grad_p[e] + of_x * (of_x == 0 ? 0 : x[e]);
        grad[e] = Geometry::kMapsToBall ? through_p + exact[e] : through_p;
      }
      store(row, at, p.width(), grad);
    });
  }
  return lane == 0 ? of_point.grad_c : 0;
}

}  // namespace hyperbolic::cuda
