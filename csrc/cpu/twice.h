// `Twice<V>` is a number type that holds two SIMD vectors, or two `Twice`s, and computes on both.
//
// A long formula waits for one result after another, and the processor cannot look far enough ahead
// to start on the next vector. Evaluated on this type, the formula has independent instructions
// side by side.
#pragma once

#include "cpu/elementary.h"

namespace hyperbolic {
namespace {

#define HYPERBOLIC_ON_BOTH(op)                                                \
  friend HYPERBOLIC_INLINE auto operator op(const Twice& a, const Twice& b) { \
    return Twice<decltype(a.low op b.low)>(a.low op b.low, a.high op b.high); \
  }

// A comparison gives a `Twice` of masks.
template <class V>
struct Twice {
  static constexpr bool kIsSingle = false;  // Only vectors of doubles are used this way.
  V low, high;

  Twice() = default;
  HYPERBOLIC_INLINE Twice(const V& low, const V& high) : low(low), high(high) {}
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  HYPERBOLIC_INLINE Twice(Number value) : low(value), high(value) {}

  HYPERBOLIC_ON_BOTH(+)
  HYPERBOLIC_ON_BOTH(-)
  HYPERBOLIC_ON_BOTH(*)
  HYPERBOLIC_ON_BOTH(/)
  HYPERBOLIC_ON_BOTH(<)
  HYPERBOLIC_ON_BOTH(<=)
  HYPERBOLIC_ON_BOTH(>)
  HYPERBOLIC_ON_BOTH(==)
  HYPERBOLIC_INLINE Twice operator-() const { return {-low, -high}; }
  HYPERBOLIC_INLINE void operator+=(const Twice& other) { low += other.low, high += other.high; }

  template <class Masks>
  friend HYPERBOLIC_INLINE Twice select(const Twice<Masks>& mask, const Twice& a, const Twice& b) {
    return {select(mask.low, a.low, b.low), select(mask.high, a.high, b.high)};
  }
  friend HYPERBOLIC_INLINE Twice multiply_add(const Twice& a, const Twice& b, const Twice& c) {
    return {multiply_add(a.low, b.low, c.low), multiply_add(a.high, b.high, c.high)};
  }
  friend HYPERBOLIC_INLINE Twice square_root(const Twice& x) {
    return {square_root(x.low), square_root(x.high)};
  }
  friend HYPERBOLIC_INLINE Twice log_1p(const Twice& x) { return {log_1p(x.low), log_1p(x.high)}; }
  friend HYPERBOLIC_INLINE Twice power_of_two(const Twice& x) {
    return {power_of_two(x.low), power_of_two(x.high)};
  }
};

#undef HYPERBOLIC_ON_BOTH

// Returns the sum of all the vectors in a `Twice`.
HYPERBOLIC_INLINE Vec<double> folded(Vec<double> v) { return v; }
template <class V>
HYPERBOLIC_INLINE Vec<double> folded(const Twice<V>& v) {
  return folded(v.low + v.high);
}

}  // namespace
}  // namespace hyperbolic
