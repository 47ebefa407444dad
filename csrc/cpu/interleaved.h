// `Interleaved` is a number type of several SIMD vectors, which takes each step on all of them.
//
// A formula with roots, quotients and polynomials is one long chain, in which each instruction
// waits for the one before it. The processor cannot look far enough ahead to overlap two such
// chains. With this type, it finds the steps of several chains side by side.
#pragma once

#include "cpu/elementary.h"

namespace hyperbolic {
namespace {

constexpr int kParts = kVectorRegisters / 8;

// Returns the `Result` whose part i is `part(i)`.
template <class Result, class Part, int... kIndex>
HYPERBOLIC_INLINE Result from_parts(Part part, std::integer_sequence<int, kIndex...>) {
  Result result;
  ((result.parts[kIndex] = part(kIndex)), ...);
  return result;
}

template <class Result, class Part>
HYPERBOLIC_INLINE Result from_parts(Part part) {
  return from_parts<Result>(part, std::make_integer_sequence<int, kParts>{});
}

struct InterleavedMask {
  Mask<double> parts[kParts];

  HYPERBOLIC_INLINE InterleavedMask operator&&(const InterleavedMask& other) const {
    return from_parts<InterleavedMask>([&](int i) { return parts[i] && other.parts[i]; });
  }
};

#define HYPERBOLIC_ON_PARTS(Result, name, expression)                                       \
  friend HYPERBOLIC_INLINE Result name(const Interleaved& left, const Interleaved& right) { \
    return from_parts<Result>([&](int i) {                                                  \
      const Vec<double> a = left.parts[i], b = right.parts[i];                              \
      return expression;                                                                    \
    });                                                                                     \
  }

struct Interleaved {
  static constexpr bool kIsSingle = false;
  Vec<double> parts[kParts];

  Interleaved() = default;
  // These two give every part the same value.
  HYPERBOLIC_INLINE Interleaved(Vec<double> value)
      : Interleaved(from_parts<Interleaved>([&](int) { return value; })) {}
  HYPERBOLIC_INLINE Interleaved(double value) : Interleaved(Vec<double>(value)) {}

  // Returns `function` of each part.
  template <class Function>
  HYPERBOLIC_INLINE Interleaved map(Function function) const {
    return from_parts<Interleaved>([&](int i) { return function(parts[i]); });
  }

  // Combines the parts into one, in order.
  template <class Combine>
  HYPERBOLIC_INLINE Vec<double> reduce(Combine combine) const {
    Vec<double> result = parts[0];
    for (int i = 1; i < kParts; ++i) result = combine(result, parts[i]);
    return result;
  }

  HYPERBOLIC_INLINE Vec<double> sum() const {
    return reduce([](Vec<double> a, Vec<double> b) { return a + b; });
  }

  HYPERBOLIC_ON_PARTS(Interleaved, operator+, a + b)
  HYPERBOLIC_ON_PARTS(Interleaved, operator-, a - b)
  HYPERBOLIC_ON_PARTS(Interleaved, operator*, (a * b))
  HYPERBOLIC_ON_PARTS(Interleaved, operator/, a / b)
  HYPERBOLIC_ON_PARTS(Interleaved, minimum, minimum(a, b))
  HYPERBOLIC_ON_PARTS(Interleaved, larger, Vec<double>(b.raw > a.raw ? b.raw : a.raw))
  HYPERBOLIC_ON_PARTS(InterleavedMask, operator<, a < b)
  HYPERBOLIC_ON_PARTS(InterleavedMask, operator>, a > b)
  HYPERBOLIC_ON_PARTS(InterleavedMask, operator>=, a >= b)

  HYPERBOLIC_INLINE Interleaved operator-() const {
    return map([](Vec<double> v) { return -v; });
  }
  HYPERBOLIC_INLINE void operator+=(const Interleaved& other) { *this = *this + other; }
};

#undef HYPERBOLIC_ON_PARTS

HYPERBOLIC_INLINE Interleaved select(const InterleavedMask& mask, const Interleaved& a,
                                     const Interleaved& b) {
  return from_parts<Interleaved>(
      [&](int i) { return select(mask.parts[i], a.parts[i], b.parts[i]); });
}

HYPERBOLIC_INLINE Interleaved sign(const Interleaved& x) {
  return x.map([](Vec<double> v) { return sign(v); });
}

HYPERBOLIC_INLINE Interleaved magnitude(const Interleaved& x) {
  return x.map([](Vec<double> v) { return Raw<double>(Raw<int64_t>(v.raw) & INT64_MAX); });
}

HYPERBOLIC_INLINE Interleaved square_root(const Interleaved& x) {
  return x.map([](Vec<double> v) { return square_root(v); });
}

HYPERBOLIC_INLINE Interleaved power_of_two(const Interleaved& shifted) {
  return shifted.map([](Vec<double> v) { return power_of_two(v); });
}

HYPERBOLIC_INLINE Interleaved log_1p(const Interleaved& x) {
  Interleaved k, f;
#pragma GCC unroll 4
  for (int i = 0; i < kParts; ++i) split_1p(x.parts[i], k.parts[i], f.parts[i]);
  return log_from_parts(k, f);
}

}  // namespace
}  // namespace hyperbolic
