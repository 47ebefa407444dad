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

  __device__ __forceinline__ T& operator[](int i) { return values[i]; }
  __device__ __forceinline__ T operator[](int i) const { return values[i]; }
};

__device__ __forceinline__ bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

template <class T>
__device__ __forceinline__ bool is_whole_packet(const T* address, int64_t remaining) {
  return remaining >= Packet<T>::kSize && is_aligned(address);
}

// Loads a packet of the row from `at` on, with zeros in place of the elements from `width` on.
template <class T>
__device__ __forceinline__ Packet<T> load(const T* row, int64_t at, int64_t width) {
  if (is_whole_packet(row + at, width - at)) return *reinterpret_cast<const Packet<T>*>(row + at);
  Packet<T> packet;
#pragma unroll
  for (int i = 0; i < packet.kSize; ++i) packet[i] = at + i < width ? row[at + i] : 0;
  return packet;
}

template <class T>
__device__ __forceinline__ void store(T* row, int64_t at, int64_t width, const Packet<T>& packet) {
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
__device__ __forceinline__ T sum_lanes(T value, int lanes = kWarp) {
  for (int step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

// A squared norm in double precision. The squares of floats are exact, and need no compensation.
template <class T>
struct Norm2 : CompensatedSum<double> {
  __device__ __forceinline__ void add_square(double value) {
    if constexpr (kIsSingle<T>)
      total += value * value;
    else
      add(value * value);
  }
};

}  // namespace hyperbolic::cuda
