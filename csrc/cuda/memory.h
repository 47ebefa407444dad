// Loads and stores of packets, and sums across the lanes of a warp. A packet is 16 bytes of a row,
// which is the most that one thread can move in one instruction.
#pragma once

#include "cuda/sizes.h"
#include "pair_op.h"

namespace hyperbolic::cuda {

template <class T>
struct alignas(16) Packet {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];

  HYPERBOLIC_DEVICE T& operator[](int i) { return values[i]; }
  HYPERBOLIC_DEVICE T operator[](int i) const { return values[i]; }
};

HYPERBOLIC_DEVICE bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

template <class T>
HYPERBOLIC_DEVICE bool is_whole_packet(const T* address, int64_t remaining) {
  return remaining >= Packet<T>::kSize && is_aligned(address);
}

// Loads a packet of the row from `at` on, with zeros in place of the elements from `width` on.
template <class T>
HYPERBOLIC_DEVICE Packet<T> load(const T* row, int64_t at, int64_t width) {
  if (is_whole_packet(row + at, width - at)) return *reinterpret_cast<const Packet<T>*>(row + at);
  Packet<T> packet;
#pragma unroll
  for (int i = 0; i < packet.kSize; ++i) packet[i] = at + i < width ? row[at + i] : 0;
  return packet;
}

template <class T>
HYPERBOLIC_DEVICE void store(T* row, int64_t at, int64_t width, const Packet<T>& packet) {
  if (is_whole_packet(row + at, width - at)) {
    *reinterpret_cast<Packet<T>*>(row + at) = packet;
    return;
  }
#pragma unroll
  for (int i = 0; i < packet.kSize; ++i) {
    if (at + i < width) row[at + i] = packet[i];
  }
}

// Gives each lane the sum over its aligned group of `lanes`, which is a power of two. The whole
// warp must call this.
template <class T>
HYPERBOLIC_DEVICE T sum_lanes(T value, int lanes = kWarp) {
  for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

// A squared norm in double precision. The squares of floats are exact, and need no compensation.
template <class T>
struct Norm2 : CompensatedSum<double> {
  HYPERBOLIC_DEVICE void add_square(double value) {
    if constexpr (kIsSingle<T>)
      total += value * value;
    else
      add(value * value);
  }
};

// Sums over the coordinates of two points in float64, from which a geometry computes an exact pair.
// All the lanes of a warp take part, and each gets the result.
template <class T>
struct TwoRows {
  const T *x, *y;
  int64_t width;

  // Calls `use(at, x, y)` for this lane's coordinates.
  template <class Use>
  HYPERBOLIC_DEVICE void for_each(Use use) const {
#pragma unroll 1
    for (int64_t at = threadIdx.x % kWarp; at < width; at += kWarp)
      use(at, double(x[at]), double(y[at]));
  }

  // Returns the sum of `of(x, y)` over the coordinates.
  template <class Function>
  HYPERBOLIC_DEVICE double sum(Function of) const {
    double total = 0;
    for_each([&](int64_t, double u, double v) { total += of(u, v); });
    return sum_lanes(total);
  }
};

}  // namespace hyperbolic::cuda
