// Roots, logarithms and powers of two of SIMD vectors, good to a few units in the last place.
// formulas/real.h has the same functions for scalars.
#pragma once

#include "cpu/simd.h"

namespace hyperbolic {
namespace {

template <class T>
HYPERBOLIC_INLINE Vec<T> square_root(Vec<T> x) {
  // Compilers make one instruction of this, given -fno-math-errno.
  Raw<T> roots;
  for (int lane = 0; lane < kLanes<T>; ++lane) roots[lane] = hyperbolic::square_root(x.raw[lane]);
  return roots;
}

template <class T>
HYPERBOLIC_INLINE Vec<T> inverse_root(Vec<T> x) {
#if defined(__AVX512F__)
  if constexpr (kIsSingle<T>) {
    // One Newton step takes the 14-bit estimate to full precision.
    const Vec<T> estimate = Raw<T>(_mm512_maskz_rsqrt14_ps(0xffff, x.raw));
    return estimate + 0.5 * estimate * (1 - x * estimate * estimate);
  }
#endif
  return 1 / square_root(x);
}

template <class T>
HYPERBOLIC_INLINE Vec<T> sign(Vec<T> x) {
#if defined(__AVX512F__)
  // For each class of number, the digit 9 gives -1, the digit a gives 1, and the digit 1 keeps it.
  constexpr int kTable = 0xa9a9a111;
  if constexpr (kIsSingle<T>)
    return Raw<T>(_mm512_fixupimm_ps(x.raw, x.raw, _mm512_set1_epi32(kTable), 0));
  else
    return Raw<T>(_mm512_fixupimm_pd(x.raw, x.raw, _mm512_set1_epi64(kTable), 0));
#else
  // This uses bitwise operations, since blends compete with multiplications for execution ports. A
  // lane whose bits are all set is a NaN.
  using Bits = typename Mask<T>::Bits;
  const Bits unit = (Bits(x.raw) & Bits(Vec<T>(-0.).raw)) | Bits(Vec<T>(1).raw);
  return Raw<T>((unit & (x.raw != 0)) | (x.raw != x.raw));
#endif
}

// Writes 1 + x as 2^-k (1 + f), for `log_from_parts`. x is finite and not negative, or else NaN.
template <class T>
HYPERBOLIC_INLINE void split_1p(Vec<T> x, Vec<T>& k, Vec<T>& f) {
  using Words = Raw<std::conditional_t<kIsSingle<T>, int32_t, uint64_t>>;
  // Flipping the bits of an exponent e makes it 1 - e.
  const Words power = ~Words((kRoot8 * x + kRoot8).raw) & Words(Vec<T>(INFINITY).raw);
  const Vec<T> two_to_k = Raw<T>(power);
  f = x * two_to_k + (two_to_k - 1);
  if constexpr (kIsSingle<T>) {
#if defined(__AVX512F__)
    k = Raw<T>(_mm512_maskz_getexp_ps(0xffff, two_to_k.raw));
#else
    k = __builtin_convertvector((power >> 23) - 127, Raw<T>);
#endif
  } else {
    k = Vec<T>(Raw<T>(power >> 52 | Words(Vec<T>(0x1p52).raw))) - (0x1p52 + 1023);
  }
}

template <class T>
HYPERBOLIC_INLINE Vec<T> log_1p(Vec<T> x) {
  Vec<T> k, f;
  split_1p(x, k, f);
  return log_from_parts(k, f);
}

template <class T>
HYPERBOLIC_INLINE Vec<T> power_of_two(Vec<T> shifted) {
  if constexpr (kIsSingle<T>) return Raw<T>((Raw<uint32_t>(shifted.raw) + 127) << 23);
  return Raw<T>((Raw<uint64_t>(shifted.raw) + 1023) << 52);
}

}  // namespace
}  // namespace hyperbolic
