// Loads, stores, loops and transposes for SIMD vectors. An access may cover only the first lanes,
// and may convert between float and double.
#pragma once

#include "cpu/simd.h"

namespace hyperbolic {
namespace {

// This is passed as the count of an access that fills the vector, so that the compiler knows it.
struct Whole {};

template <int N, class S>
HYPERBOLIC_INLINE Raw<S, N> load_raw(const S* from, Whole) {
  Raw<S, N> raw;
  memcpy(&raw, from, sizeof raw);
  return raw;
}

template <int N, class S>
HYPERBOLIC_INLINE void store_raw(S* to, Raw<S, N> raw, Whole) {
  memcpy(to, &raw, sizeof raw);
}

#if defined(__AVX2__) && !defined(__AVX512F__)
template <class S, int N>
HYPERBOLIC_INLINE auto first_words(int count) {
  Raw<int32_t, N * sizeof(S) / 4> words{};
  for (unsigned word = 0; word < sizeof words / 4; ++word) words[word] = word;
  return words < int32_t(count * sizeof(S) / 4);
}
#endif

// Loads the first `count` elements, followed by zeros. It touches no memory beyond them.
template <int N, class S>
HYPERBOLIC_INLINE Raw<S, N> load_raw(const S* from, int count) {
  using Result = Raw<S, N>;
#if defined(__AVX512F__)
  const unsigned words = (1u << count * sizeof(S) / 4) - 1;
  if constexpr (sizeof(Result) == 64)
    return Result(_mm512_maskz_loadu_ps(words, from));
  else
    return Result(_mm256_maskz_loadu_ps(words, from));
#elif defined(__AVX2__)
  const auto words = first_words<S, N>(count);
  const float* floats = reinterpret_cast<const float*>(from);
  if constexpr (sizeof(Result) == 32)
    return Result(_mm256_maskload_ps(floats, __m256i(words)));
  else
    return Result(_mm_maskload_ps(floats, __m128i(words)));
#else
  Result raw{};
  for (int lane = 0; lane < N; ++lane) raw[lane] = lane < count ? from[lane] : 0;
  return raw;
#endif
}

template <int N, class S>
HYPERBOLIC_INLINE void store_raw(S* to, Raw<S, N> raw, int count) {
#if defined(__AVX512F__)
  const unsigned words = (1u << count * sizeof(S) / 4) - 1;
  if constexpr (sizeof raw == 64)
    _mm512_mask_storeu_ps(to, words, __m512(raw));
  else
    _mm256_mask_storeu_ps(to, words, __m256(raw));
#else  // AVX2 has a masked store too, but AMD's is slower than this loop.
  for (int lane = 0; lane < N; ++lane) {
    if (lane < count) to[lane] = raw[lane];
  }
#endif
}

template <class T, class S, class Count = Whole>
HYPERBOLIC_INLINE Vec<T> load_as(const S* from, Count count = {}) {
  const auto raw = load_raw<kLanes<T>>(from, count);
  // GCC would widen a generic vector in two halves.
#if defined(__AVX512F__)
  if constexpr (sizeof(S) < sizeof(T)) return Raw<T>(_mm512_maskz_cvtps_pd(0xff, raw));
#elif defined(__AVX2__)
  if constexpr (sizeof(S) < sizeof(T)) return Raw<T>(_mm256_cvtps_pd(raw));
#endif
  return __builtin_convertvector(raw, Raw<T>);
}

template <class T, class Count = Whole>
HYPERBOLIC_INLINE Vec<T> load(const T* from, Count count = {}) {
  return load_as<T>(from, count);
}

template <class S, class T, class Count = Whole>
HYPERBOLIC_INLINE void store(S* to, Vec<T> value, Count count = {}) {
  store_raw<kLanes<T>>(to, __builtin_convertvector(value.raw, Raw<S, kLanes<T>>), count);
}

// Calls `step(start, count)` for each vector of T's in `size` elements.
template <class T, class Step>
HYPERBOLIC_INLINE void for_each_vector(int64_t size, Step step) {
  int64_t start = 0;
  for (; start + kLanes<T> <= size; start += kLanes<T>) step(start, Whole{});
  if (start < size) step(start, int(size - start));
}

// Returns the sum of `term(start, count)` over the vectors in `size` elements. It keeps several
// partial sums, so that no addition waits for the one before it.
template <class Term>
HYPERBOLIC_INLINE Vec<double> sum_over_vectors(int64_t size, Term term) {
  constexpr int kChains = 4, kStep = kLanes<double>;
  Vec<double> sums[kChains] = {};
  int64_t start = 0;
  for (; start + kChains * kStep <= size; start += kChains * kStep) {
#pragma GCC unroll 4
    for (int chain = 0; chain < kChains; ++chain)
      sums[chain] += term(start + chain * kStep, Whole{});
  }
  for_each_vector<double>(size - start,
                          [&](int64_t at, auto count) { sums[0] += term(start + at, count); });
  for (int chain = 1; chain < kChains; ++chain) sums[0] += sums[chain];
  return sums[0];
}

// Transposes a matrix. Both matrices must have room for whole vectors in both directions.
template <class T>
void transpose(const T* from, int64_t from_stride, int rows, int64_t columns, T* to,
               int64_t to_stride) {
  for (int64_t column = 0; column < columns; column += kLanes<T>) {
    for (int row = 0; row < rows; row += kLanes<T>) {
      Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes<T>; ++i) square[i] = load(from + (row + i) * from_stride + column);
      transpose_square(square);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes<T>; ++i) store(to + (column + i) * to_stride + row, square[i]);
    }
  }
}

// Returns lanes that add up to the squared norm of a float64 row.
HYPERBOLIC_INLINE Vec<double> norm2_lanes(const double* row, int64_t width) {
  CompensatedSum<Vec<double>> sum;
  for_each_vector<double>(width, [&](int64_t at, auto count) {
    const Vec<double> v = load(row + at, count);
    sum.add(v * v);
  });
  return sum.total;
}

// Sums over the coordinates of two points in float64, from which a geometry computes an exact pair.
template <class T>
struct TwoRows {
  const T *x, *y;
  int64_t width;

  // Calls `use(at, x, y)` for each vector of coordinates. Those beyond the width are 0.
  template <class Use>
  HYPERBOLIC_INLINE void for_each(Use use) const {
    for_each_vector<double>(width, [&](int64_t at, auto lanes) {
      use(at, load_as<double>(x + at, lanes), load_as<double>(y + at, lanes));
    });
  }

  // Returns the sum of `of(x, y)` over the coordinates.
  template <class Function>
  HYPERBOLIC_INLINE double sum(Function of) const {
    Vec<double> total = 0;
    for_each([&](int64_t, Vec<double> u, Vec<double> v) { total += of(u, v); });
    return sum_lanes(total);
  }
};

}  // namespace
}  // namespace hyperbolic
