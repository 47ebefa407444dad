// `Vec<T>` wraps one SIMD register as a number type, so that the formulas can compute on it. It is
// as wide as the instruction set of this unit allows. `Mask<T>` is the result of comparing two.
//
// All the kernels' code is in an unnamed namespace, and calls nothing in the standard library that
// could be left out of line. So the linker cannot hand one unit the wider instructions of another.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "formulas/real.h"

namespace hyperbolic {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// `Raw<T>` is the compiler's built-in vector type.
template <class T, int N>
struct RawOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanes<T>>
using Raw = typename RawOf<T, N>::Type;

template <class T>
HYPERBOLIC_INLINE T round_up(T value, int multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

template <class T>
struct Mask {
  using Bits = decltype(Raw<T>{} < Raw<T>{});
#if defined(__AVX512F__)
  // AVX-512 has mask registers. With `Bits`, compilers would convert each mask to a vector and
  // back.
  std::conditional_t<kIsSingle<T>, __mmask16, __mmask8> raw;
#else
  Bits raw;
#endif

  friend HYPERBOLIC_INLINE Mask operator&&(Mask a, Mask b) {
    return {decltype(raw)(a.raw & b.raw)};
  }
  HYPERBOLIC_INLINE Mask operator!() const { return {decltype(raw)(~raw)}; }

  // Returns a bit for each lane.
  HYPERBOLIC_INLINE uint64_t lanes() const {
#if defined(__AVX512F__)
    return raw;
#elif defined(__AVX2__)
    return kIsSingle<T> ? _mm256_movemask_ps(__m256(raw)) : _mm256_movemask_pd(__m256d(raw));
#elif defined(__SSE2__)
    return kIsSingle<T> ? _mm_movemask_ps(__m128(raw)) : _mm_movemask_pd(__m128d(raw));
#else
    uint64_t bits = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) bits |= raw[lane] & (1 << lane);
    return bits;
#endif
  }
};

#if defined(__AVX512F__)
#define HYPERBOLIC_COMPARISON(op, predicate)                   \
  friend HYPERBOLIC_INLINE Mask<T> operator op(Vec a, Vec b) { \
    if constexpr (kIsSingle)                                   \
      return {_mm512_cmp_ps_mask(a.raw, b.raw, predicate)};    \
    else                                                       \
      return {_mm512_cmp_pd_mask(a.raw, b.raw, predicate)};    \
  }
#else
#define HYPERBOLIC_COMPARISON(op, predicate) \
  friend HYPERBOLIC_INLINE Mask<T> operator op(Vec a, Vec b) { return {a.raw op b.raw}; }
#endif

template <class T>
struct Vec {
  static constexpr bool kIsSingle = sizeof(T) == 4;
  Raw<T> raw;

  Vec() = default;
  HYPERBOLIC_INLINE Vec(Raw<T> raw) : raw(raw) {}
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  HYPERBOLIC_INLINE Vec(Number value) : raw(T(value) - Raw<T>{}) {}

  friend HYPERBOLIC_INLINE Vec operator+(Vec a, Vec b) { return a.raw + b.raw; }
  friend HYPERBOLIC_INLINE Vec operator-(Vec a, Vec b) { return a.raw - b.raw; }
  friend HYPERBOLIC_INLINE Vec operator*(Vec a, Vec b) { return a.raw * b.raw; }
  friend HYPERBOLIC_INLINE Vec operator/(Vec a, Vec b) { return a.raw / b.raw; }
  HYPERBOLIC_INLINE Vec operator-() const { return -raw; }
  HYPERBOLIC_INLINE void operator+=(Vec other) { raw += other.raw; }
  HYPERBOLIC_COMPARISON(<, _CMP_LT_OQ)
  HYPERBOLIC_COMPARISON(<=, _CMP_LE_OQ)
  HYPERBOLIC_COMPARISON(>, _CMP_GT_OQ)
  HYPERBOLIC_COMPARISON(>=, _CMP_GE_OQ)
  HYPERBOLIC_COMPARISON(==, _CMP_EQ_OQ)

  friend HYPERBOLIC_INLINE Vec select(Mask<T> mask, Vec a, Vec b) {
#if defined(__AVX512F__)
    if constexpr (kIsSingle)
      return Raw<T>(_mm512_mask_blend_ps(mask.raw, b.raw, a.raw));
    else
      return Raw<T>(_mm512_mask_blend_pd(mask.raw, b.raw, a.raw));
#else
    return mask.raw ? a.raw : b.raw;
#endif
  }

  friend HYPERBOLIC_INLINE Vec minimum(Vec a, Vec b) { return a.raw < b.raw ? a.raw : b.raw; }

  // Returns a b + c with the same rounding in every place. A compiler fuses the plain expression
  // only in some places.
  friend HYPERBOLIC_INLINE Vec multiply_add(Vec a, Vec b, Vec c) {
#if defined(__AVX512F__)
    if constexpr (kIsSingle)
      return Raw<T>(_mm512_fmadd_ps(a.raw, b.raw, c.raw));
    else
      return Raw<T>(_mm512_fmadd_pd(a.raw, b.raw, c.raw));
#elif defined(__AVX2__)
    if constexpr (kIsSingle)
      return Raw<T>(_mm256_fmadd_ps(a.raw, b.raw, c.raw));
    else
      return Raw<T>(_mm256_fmadd_pd(a.raw, b.raw, c.raw));
#elif defined(__aarch64__)
    if constexpr (kIsSingle)
      return Raw<T>(vfmaq_f32(c.raw, a.raw, b.raw));
    else
      return Raw<T>(vfmaq_f64(c.raw, a.raw, b.raw));
#else
    return a * b + c;
#endif
  }
};

#undef HYPERBOLIC_COMPARISON

// Returns a b + c without rounding the product.
template <class T>
HYPERBOLIC_INLINE Vec<T> exact_multiply_add(Vec<T> a, Vec<T> b, Vec<T> c) {
#if defined(__AVX2__) || defined(__aarch64__)
  return multiply_add(a, b, c);
#else
  // The halves of two numbers have exact products, from which the rounding error of a b follows
  // (Dekker).
  constexpr T kSplit = (kIsSingle<T> ? 0x1p12 : 0x1p27) + 1;
  const auto high = [](Vec<T> v) { return v * kSplit - (v * kSplit - v); };
  const Vec<T> a_high = high(a), a_low = a - a_high, b_high = high(b), b_low = b - b_high;
  const Vec<T> product = a * b;
  return (c + product) +
         ((a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low);
#endif
}

// Lane i of the result is lane Pick::from(i) of a followed by b.
template <class Pick, class T, int... kLane>
HYPERBOLIC_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a.raw, b.raw, Pick::from(kLane)...);
#else
  return __builtin_shuffle(a.raw, b.raw, typename Mask<T>::Bits{Pick::from(kLane)...});
#endif
}

// Cuts two vectors into runs of kRun lanes, and alternates their even runs or their odd runs.
template <int N, int kRun, bool kOdd>
struct Interleave {
  static constexpr int from(int lane) {
    return (lane & ~kRun) + (lane & kRun ? N : 0) + kOdd * kRun;
  }
};

template <int kRun, bool kOdd, class T>
HYPERBOLIC_INLINE Vec<T> interleave(Vec<T> a, Vec<T> b) {
  return shuffle<Interleave<kLanes<T>, kRun, kOdd>>(a, b,
                                                    std::make_integer_sequence<int, kLanes<T>>{});
}

template <class T, int kRun = kLanes<T> / 2>
HYPERBOLIC_INLINE T sum_lanes(Vec<T> v) {
  if constexpr (kRun == 0) {
    return v.raw[0];
  } else {
    return sum_lanes<T, kRun / 2>(v + interleave<kRun, true>(v, v));
  }
}

// Lane i of the result is the sum of the lanes of vectors[i], which are overwritten.
template <class T, int kRun = kLanes<T> / 2>
HYPERBOLIC_INLINE Vec<T> sum_each(Vec<T>* vectors) {
  if constexpr (kRun == 0) {
    return vectors[0];
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < kRun; ++i) {
      const Vec<T> a = vectors[i], b = vectors[i + kRun];
      vectors[i] = interleave<kRun, false>(a, b) + interleave<kRun, true>(a, b);
    }
    return sum_each<T, kRun / 2>(vectors);
  }
}

template <class T, int kRun = kLanes<T> / 2>
HYPERBOLIC_INLINE void transpose_square(Vec<T>* rows) {
  if constexpr (kRun > 0) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i & kRun) continue;
      const Vec<T> a = rows[i], b = rows[i + kRun];
      rows[i] = interleave<kRun, false>(a, b);
      rows[i + kRun] = interleave<kRun, true>(a, b);
    }
    transpose_square<T, kRun / 2>(rows);
  }
}

template <class T>
HYPERBOLIC_INLINE Vec<T> lane_numbers() {
  Raw<T> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

}  // namespace
}  // namespace hyperbolic
