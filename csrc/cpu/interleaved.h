// `Interleaved` is a number type of several SIMD vectors, which takes each step on all of them.
//
// A formula with roots, quotients and polynomials is one long chain, in which each instruction
// waits for the one before it. The processor cannot look far enough ahead to overlap two such
// chains. With this type, it finds the steps of several chains side by side.
#pragma once

#include "cpu/elementary.h"

namespace hyperbolic {
namespace {

// Returns the `Result` whose part i is `part(i)`.
template <class Result, class Part, int... kIndex>
HYPERBOLIC_INLINE Result from_parts(Part part, std::integer_sequence<int, kIndex...>) {
  Result result;
  ((result.parts[kIndex] = part(kIndex)), ...);
  return result;
}

template <class Result, class Part>
HYPERBOLIC_INLINE Result from_parts(Part part) {
  constexpr int kParts = std::extent_v<decltype(Result::parts)>;
  return from_parts<Result>(part, std::make_integer_sequence<int, kParts>{});
}

template <class T, int kParts>
struct InterleavedMask {
  Mask<T> parts[kParts];

  HYPERBOLIC_INLINE InterleavedMask operator&&(const InterleavedMask& other) const {
    return from_parts<InterleavedMask>([&](int i) { return parts[i] && other.parts[i]; });
  }
};

// These define a function of one number, a, or of two, a and b, by what it does to each part.
#define HYPERBOLIC_UNARY(name, ...)                                 \
  friend HYPERBOLIC_INLINE Interleaved name(const Interleaved& x) { \
    return from_parts<Interleaved>([&](int i) {                     \
      const Vec<T> a = x.parts[i];                                  \
      return __VA_ARGS__;                                           \
    });                                                             \
  }
#define HYPERBOLIC_BINARY(Result, name, ...)                                         \
  friend HYPERBOLIC_INLINE Result name(const Interleaved& x, const Interleaved& y) { \
    return from_parts<Result>([&](int i) {                                           \
      const Vec<T> a = x.parts[i], b = y.parts[i];                                   \
      return __VA_ARGS__;                                                            \
    });                                                                              \
  }

template <class T, int kParts>
struct Interleaved {
  static constexpr bool kIsSingle = Vec<T>::kIsSingle;
  using Bits = typename Mask<T>::Bits;
  using Masks = InterleavedMask<T, kParts>;
  Vec<T> parts[kParts];

  Interleaved() = default;
  // These two give every part the same value.
  HYPERBOLIC_INLINE Interleaved(Vec<T> value)
      : Interleaved(from_parts<Interleaved>([&](int) { return value; })) {}
  HYPERBOLIC_INLINE Interleaved(double value) : Interleaved(Vec<T>(value)) {}

  HYPERBOLIC_INLINE void copy_to(Vec<T>* to) const {
#pragma GCC unroll 8
    for (int i = 0; i < kParts; ++i) to[i] = parts[i];
  }

  // Combines the parts into one, in order.
  template <class Combine>
  HYPERBOLIC_INLINE Vec<T> reduce(Combine combine) const {
    Vec<T> result = parts[0];
    for (int i = 1; i < kParts; ++i) result = combine(result, parts[i]);
    return result;
  }

  HYPERBOLIC_INLINE Vec<T> sum() const {
    return reduce([](Vec<T> a, Vec<T> b) { return a + b; });
  }

  HYPERBOLIC_UNARY(operator-, -a)
  HYPERBOLIC_UNARY(sign, sign(a))
  HYPERBOLIC_UNARY(magnitude, Raw<T>(Bits(a.raw) & ~Bits(Vec<T>(-0.).raw)))
  HYPERBOLIC_UNARY(square_root, square_root(a))
  HYPERBOLIC_UNARY(inverse_root, inverse_root(a))
  HYPERBOLIC_UNARY(power_of_two, power_of_two(a))
  HYPERBOLIC_BINARY(Interleaved, operator+, a + b)
  HYPERBOLIC_BINARY(Interleaved, operator-, a - b)
  HYPERBOLIC_BINARY(Interleaved, operator*, (a * b))
  HYPERBOLIC_BINARY(Interleaved, operator/, a / b)
  HYPERBOLIC_BINARY(Interleaved, minimum, minimum(a, b))
  HYPERBOLIC_BINARY(Interleaved, larger, Vec<T>(b.raw > a.raw ? b.raw : a.raw))
  HYPERBOLIC_BINARY(Masks, operator<, a < b)
  HYPERBOLIC_BINARY(Masks, operator>, a > b)
  HYPERBOLIC_BINARY(Masks, operator>=, a >= b)

  HYPERBOLIC_INLINE void operator+=(const Interleaved& other) { *this = *this + other; }

  friend HYPERBOLIC_INLINE Interleaved select(const Masks& mask, const Interleaved& a,
                                              const Interleaved& b) {
    return from_parts<Interleaved>(
        [&](int i) { return select(mask.parts[i], a.parts[i], b.parts[i]); });
  }

  friend HYPERBOLIC_INLINE Interleaved log_1p(const Interleaved& x) {
    Interleaved k, f;
#pragma GCC unroll 8
    for (int i = 0; i < kParts; ++i) split_1p(x.parts[i], k.parts[i], f.parts[i]);
    return log_from_parts(k, f);
  }
};

#undef HYPERBOLIC_UNARY
#undef HYPERBOLIC_BINARY

}  // namespace
}  // namespace hyperbolic
