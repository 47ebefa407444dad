// Reads points in the dtype in which the caller stores them, which may be half precision.
#pragma once

#include "array.h"
#include "cpu/memory.h"

namespace hyperbolic {
namespace {

using HalfBits = Raw<uint16_t, kLanes<float>>;
using FloatBits = Raw<uint32_t, kLanes<float>>;

HYPERBOLIC_INLINE HalfBits load_half_bits(const void* from, Whole) {
  return load_raw<kLanes<float>>(static_cast<const uint16_t*>(from), Whole{});
}

HYPERBOLIC_INLINE HalfBits load_half_bits(const void* from, int count) {
#if defined(__AVX512F__)
  return HalfBits(_mm256_maskz_loadu_epi16((1u << count) - 1, from));
#else
  HalfBits bits{};
  for (int lane = 0; lane < kLanes<float>; ++lane)
    bits[lane] = lane < count ? static_cast<const uint16_t*>(from)[lane] : 0;
  return bits;
#endif
}

// GCC would widen a generic vector in two halves.
HYPERBOLIC_INLINE FloatBits zero_extended(HalfBits bits) {
#if defined(__AVX512F__)
  return FloatBits(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(bits)));
#elif defined(__AVX2__)
  return FloatBits(_mm256_cvtepu16_epi32(__m128i(bits)));
#else
  return __builtin_convertvector(bits, FloatBits);
#endif
}

// These three load a vector of coordinates as `load` does, and convert half precision to float.
template <class T, class Count>
HYPERBOLIC_INLINE Vec<T> load_stored(const T* from, Count count) {
  return load(from, count);
}

template <class Count>
HYPERBOLIC_INLINE Vec<float> load_stored(const Bfloat16* from, Count count) {
  return Raw<float>(zero_extended(load_half_bits(from, count)) << 16);
}

template <class Count>
HYPERBOLIC_INLINE Vec<float> load_stored(const Float16* from, Count count) {
#if defined(__AVX512F__)
  return Raw<float>(_mm512_maskz_cvtph_ps(0xffff, __m256i(load_half_bits(from, count))));
#else
  // The exponent's bias grows by 112. That gives a subnormal number v the size 2^-15 + v / 2, and
  // an infinity or a NaN a size from 2^16 on.
  const FloatBits bits = zero_extended(load_half_bits(from, count));
  const FloatBits moved = ((bits & 0x7fff) << 13) + (112 << 23);
  const Vec<float> normal = Raw<float>(moved), not_finite = Raw<float>(moved + (112 << 23));
  const Vec<float> size =
      select(normal < 0x1p16f, minimum(normal, 2 * normal - 0x1p-14f), not_finite);
  return Raw<float>(FloatBits(size.raw) | (bits & 0x8000) << 16);
#endif
}

// Returns how many numbers a scratch row takes, so that it holds whole vectors of any set.
HYPERBOLIC_INLINE int64_t scratch_width(int64_t width) { return round_up(width, 16); }

// Returns the coordinates of a point in T. Those in half precision are converted into the scratch
// row of `spares` that has the number `slot`.
template <class T>
HYPERBOLIC_INLINE const T* point_as(const Array& points, int64_t item, int64_t index, T* spares,
                                    int slot) {
  if constexpr (kIsSingle<T>) {
    const auto convert = [&](const auto* row) {
      T* const spare = spares + slot * scratch_width(points.size[2]);
      for_each_vector<T>(points.size[2], [&](int64_t at, auto count) {
        store(spare + at, load_stored(row + at, count));
      });
      return spare;
    };
    if (points.dtype == Dtype::kFloat16) return convert(points.at<Float16>(item, index));
    if (points.dtype == Dtype::kBfloat16) return convert(points.at<Bfloat16>(item, index));
  }
  return points.at<T>(item, index);
}

}  // namespace
}  // namespace hyperbolic
