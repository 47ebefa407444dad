// Elementary functions and accurate sums, for all the other formulas.
//
// The formulas are templates over `Real`. That is a float or a double on a GPU and in the CPU's
// exact pairs, and a SIMD vector elsewhere. So they choose by `select` instead of branching. This
// file gives the scalar types the functions that cpu/simd.h and cpu/elementary.h give the vectors.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>
#include <utility>

// Inlining is forced because the CPU kernels are compiled once for each instruction set. If a
// shared function were left out of line, the linker could keep the AVX-512 copy for all of them. A
// sanitizer's build has one instruction set, and would take minutes with forced inlining.
#if defined(__CUDACC__)
#define HYPERBOLIC_INLINE __host__ __device__ __forceinline__
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define HYPERBOLIC_INLINE inline
#define HYPERBOLIC_FLATTEN
#else
#define HYPERBOLIC_INLINE inline __attribute__((always_inline))
#define HYPERBOLIC_FLATTEN __attribute__((flatten))  // This inlines all that a function calls.
#endif

namespace hyperbolic {

// This says whether `Real` holds single-precision numbers.
template <class Real>
constexpr bool kIsSingle = Real::kIsSingle;
template <>
inline constexpr bool kIsSingle<float> = true;
template <>
inline constexpr bool kIsSingle<double> = false;

template <class T>
HYPERBOLIC_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

HYPERBOLIC_INLINE int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : smaller(value, high);
}

HYPERBOLIC_INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

HYPERBOLIC_INLINE float select(bool condition, float a, float b) { return condition ? a : b; }
HYPERBOLIC_INLINE double select(bool condition, double a, double b) { return condition ? a : b; }

HYPERBOLIC_INLINE double minimum(double a, double b) { return a < b ? a : b; }

HYPERBOLIC_INLINE float square_root(float x) { return ::sqrtf(x); }
HYPERBOLIC_INLINE double square_root(double x) { return ::sqrt(x); }

#ifdef __CUDA_ARCH__
// No formula passes a subnormal number, on which rsqrtf spends three more instructions.
HYPERBOLIC_INLINE float inverse_root(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
HYPERBOLIC_INLINE double inverse_root(double x) { return ::rsqrt(x); }
#else
HYPERBOLIC_INLINE float inverse_root(float x) { return 1 / ::sqrtf(x); }
HYPERBOLIC_INLINE double inverse_root(double x) { return 1 / ::sqrt(x); }
#endif

// Returns a b + c, rounded only once.
HYPERBOLIC_INLINE double exact_multiply_add(double a, double b, double c) { return ::fma(a, b, c); }

HYPERBOLIC_INLINE double log_1p(double x) { return ::log1p(x); }

// Returns -1, 0 or 1, and NaN for NaN.
template <class Real>
HYPERBOLIC_INLINE Real sign(Real x) {
  return select(x > 0, Real(1), select(x < 0, Real(-1), x));
}

// Evaluates a polynomial by Horner's rule. The constant coefficient comes first.
template <class Real, class... Rest>
HYPERBOLIC_INLINE Real polynomial(Real x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Real(first);
  } else {
    return Real(first) + x * polynomial(x, rest...);
  }
}

constexpr double kLn2 = 0.693147180559945309417, kRoot8 = 2.82842712474619009760;

// Returns the logarithm of 2^-k (1 + f), where 1 + f is between sqrt(1/2) and sqrt(2).
template <class Real>
HYPERBOLIC_INLINE Real log_from_parts(const Real& k, const Real& f) {
  if constexpr (kIsSingle<Real>) {
    // The polynomial is a minimax fit of log1p(f) / f, good to 3e-8.
    return k * Real(-kLn2) + f * polynomial(f, 1., -0.499999916, 0.333339503, -0.250017557,
                                            0.199620686, -0.165704934, 0.149179987, -0.143076517,
                                            0.087349365);
  } else {
    // This is the series of log1p(f) = 2 artanh(s).
    const Real s = f / (2 + f);
    return k * Real(-kLn2) + s * polynomial(s * s, 2., 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11,
                                            2. / 13, 2. / 15, 2. / 17, 2. / 19);
  }
}

// Returns log(1 + x) for a finite x >= 0, and NaN for NaN. With no other cases to handle, it saves
// a third of log1pf's instructions, and its branch.
HYPERBOLIC_INLINE float log_1p(float x) {
  float power = float(kRoot8) * x + float(kRoot8);
  int32_t bits;
  memcpy(&bits, &power, sizeof bits);
  bits = ~bits & 0x7f800000;  // Flipping the bits of an exponent e makes it 1 - e.
  memcpy(&power, &bits, sizeof bits);
  return log_from_parts(float(bits) * 0x1p-23f - 127, x * power + (power - 1));
}

// Returns 2^k, where k is the integer in the low bits of `shifted`.
template <class T, class = std::enable_if_t<std::is_floating_point_v<T>>>
HYPERBOLIC_INLINE T power_of_two(T shifted) {
  std::conditional_t<kIsSingle<T>, uint32_t, uint64_t> bits;
  memcpy(&bits, &shifted, sizeof bits);
  bits = kIsSingle<T> ? (bits + 127) << 23 : uint64_t{bits + 1023} << 52;
  memcpy(&shifted, &bits, sizeof bits);
  return shifted;
}

// What is left of 1, and what is lost, after an exponential decay: exp(-x) and 1 - exp(-x) for x >=
// 0. Both come from one series, and both have full relative precision.
template <class Real>
struct Decay {
  Real left, lost;
};

template <class Real>
HYPERBOLIC_INLINE Decay<Real> decay(Real x) {
  // exp(-x) = 2^k exp(r). Adding 1.5 * 2^52 rounds k and leaves it in the low bits.
  const auto vanishes = x > 700;
  const Real capped = select(vanishes, Real(700), x);
  const Real shifted = 0x1.8p52 - capped * (1 / kLn2), k = shifted - 0x1.8p52;
  const Real r = (-capped - k * 0x1.62e42feep-1) - k * 0x1.a39ef35793c76p-33;
  const Real power = select(vanishes, Real(0), power_of_two(shifted));
  const Real growth =
      r * polynomial(r, 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
                     1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
  return {power + power * growth, (1 - power) - power * growth};
}

// Returns `value` rounded to a grid of about 2^-25 `size`. Products of such numbers are exact.
template <class Real>
HYPERBOLIC_INLINE Real coarse(Real value, Real size) {
  return (value + 0x1p28 * size) - 0x1p28 * size;
}

// A squared norm in twice a double's precision, as high + low. Each coordinate is split at a grid
// that follows from the vector's length, so `high` is exact in any order of summation.
template <class Real>
struct SplitNorm2 {
  Real high = 0, low = 0;

  HYPERBOLIC_INLINE void add_square(Real value, Real length) {
    const Real part = coarse(value, length);
    high += part * part;
    low += (value - part) * (value + part);
  }

  // Returns 1 - c|x|^2, without losing digits to the cancellation near the boundary.
  HYPERBOLIC_INLINE Real margin(Real c) const {
    const Real c_part = coarse(c, c), part = coarse(high, high);
    return (1 - c_part * part) - (c_part * (high - part) + (c - c_part) * high + c * low);
  }
};

// Returns the length of a vector, given the sum of its squares. If those may have overflowed or
// underflowed, it sums them again at another scale, reading coordinate `at` as `element(at)`.
template <class Element>
HYPERBOLIC_INLINE double length_of(double norm2, int64_t width, Element element) {
  if (!(norm2 < 0x1p-900 || norm2 > 0x1p900)) return square_root(norm2);
  const double scale = norm2 < 1 ? 0x1p600 : 0x1p-600;
  double sum = 0;
  for (int64_t at = 0; at < width; ++at) sum += (scale * element(at)) * (scale * element(at));
  return square_root(sum) / scale;
}

// A running sum that carries its rounding error along (Kahan summation). Near the boundary, the
// margin is the little that c|x|^2 leaves of 1. So a float64 norm cannot afford an error that grows
// with the width.
template <class Real>
struct CompensatedSum {
  Real total = 0, excess = 0;

  HYPERBOLIC_INLINE void add(Real term) {
    const Real corrected = term - excess, next = total + corrected;
    excess = select(next < Real(INFINITY), (next - total) - corrected, Real(0));
    total = next;
  }
};

}  // namespace hyperbolic
