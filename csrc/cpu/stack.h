// The same columns of a few consecutive rows of a tile, as one number.
//
// A distance is a chain of some forty dependent instructions. The processor overlaps few such
// chains by itself; a formula evaluated on a stack comes out with its chains interleaved.
#pragma once

#include "cpu/elementary.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace hyperbolic {
namespace {

constexpr int kStackRows = kVectorBytes == 64 ? 4 : 2;

template <class Result, class Make>
HYPERBOLIC_INLINE Result stack_up(Make make) {
  Result result;
#pragma GCC unroll 4
  for (int r = 0; r < kStackRows; ++r) result.row[r] = make(r);
  return result;
}

#define HYPERBOLIC_EACH(Result, expression) \
  stack_up<Result>([&](int r) __attribute__((always_inline)) { return expression; })
#define HYPERBOLIC_OPERATOR(Result, op)                                         \
  friend HYPERBOLIC_INLINE Result operator op(const Stack& a, const Stack& b) { \
    return HYPERBOLIC_EACH(Result, a.row[r] op b.row[r]);                       \
  }

template <class T>
struct Stack {
  static constexpr bool kIsSingle = sizeof(T) == 4;
  struct Masks {
    Mask<T> row[kStackRows];
  };
  Vec<T> row[kStackRows];

  Stack() = default;
  template <class Same, class = std::enable_if_t<std::is_convertible_v<Same, Vec<T>>>>
  HYPERBOLIC_INLINE Stack(Same value) : Stack(HYPERBOLIC_EACH(Stack, (void(r), Vec<T>(value)))) {}

  static HYPERBOLIC_INLINE Stack from_tile(const T* from) {
    return HYPERBOLIC_EACH(Stack, load(from + r * kTile));
  }

  // One value per row.
  static HYPERBOLIC_INLINE Stack from_column(const T* from) {
    return HYPERBOLIC_EACH(Stack, Vec<T>(from[r]));
  }

  HYPERBOLIC_INLINE void to_tile(T* to) const {
    for (int r = 0; r < kStackRows; ++r) store(to + r * kTile, row[r]);
  }

  HYPERBOLIC_INLINE Vec<T> sum_rows() const {
    Vec<T> sum = row[0];
    for (int r = 1; r < kStackRows; ++r) sum += row[r];
    return sum;
  }

  HYPERBOLIC_OPERATOR(Stack, +)
  HYPERBOLIC_OPERATOR(Stack, -)
  HYPERBOLIC_OPERATOR(Stack, *)
  HYPERBOLIC_OPERATOR(Stack, /)
  HYPERBOLIC_OPERATOR(Masks, <)
  HYPERBOLIC_OPERATOR(Masks, >)
  HYPERBOLIC_OPERATOR(Masks, >=)
  HYPERBOLIC_OPERATOR(Masks, ==)

  friend HYPERBOLIC_INLINE Stack select(const Masks& mask, const Stack& a, const Stack& b) {
    return HYPERBOLIC_EACH(Stack, select(mask.row[r], a.row[r], b.row[r]));
  }
  friend HYPERBOLIC_INLINE Stack square_root(const Stack& x) {
    return HYPERBOLIC_EACH(Stack, square_root(x.row[r]));
  }
  friend HYPERBOLIC_INLINE Stack inverse_root(const Stack& x) {
    return HYPERBOLIC_EACH(Stack, inverse_root(x.row[r]));
  }
  friend HYPERBOLIC_INLINE Stack log_1p(const Stack& x) {
    Stack k, f;
    for (int r = 0; r < kStackRows; ++r) split_1p(x.row[r], k.row[r], f.row[r]);
    return log_from_parts(k, f);
  }
};

#undef HYPERBOLIC_OPERATOR
#undef HYPERBOLIC_EACH

}  // namespace
}  // namespace hyperbolic
