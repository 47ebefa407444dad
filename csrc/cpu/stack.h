// `Stack<T>` treats several SIMD vectors as one number, to interleave their instructions.
//
// A distance is a chain of some thirty dependent instructions, and the processor overlaps few such
// chains by itself. A formula that is evaluated on a stack takes each step for all of its vectors
// before the next step.
#pragma once

#include "cpu/elementary.h"

namespace hyperbolic {
namespace {

#define HYPERBOLIC_EACH(expression) \
  from([&](int r) __attribute__((always_inline)) { return expression; })
#define HYPERBOLIC_OPERATOR(op)                                                \
  friend HYPERBOLIC_INLINE Stack operator op(const Stack& a, const Stack& b) { \
    return HYPERBOLIC_EACH(a.row[r] op b.row[r]);                              \
  }

template <class T>
struct Stack {
  static constexpr bool kIsSingle = sizeof(T) == 4;
  // The rows must not outnumber the lanes, since panels and tiles are padded to a multiple of
  // those.
  static constexpr int kRows = kVectorBytes == 64 ? 8 : kLanes<T> < 4 ? kLanes<T> : 4;
  Vec<T> row[kRows];

  template <class Make>
  static HYPERBOLIC_INLINE Stack from(Make make) {
    Stack stack;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) stack.row[r] = make(r);
    return stack;
  }

  HYPERBOLIC_INLINE void copy_to(Vec<T>* to) const {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) to[r] = row[r];
  }

  Stack() = default;
  template <class Same, class = std::enable_if_t<std::is_convertible_v<Same, Vec<T>>>>
  HYPERBOLIC_INLINE Stack(Same value) : Stack(HYPERBOLIC_EACH((void(r), Vec<T>(value)))) {}

  HYPERBOLIC_OPERATOR(+)
  HYPERBOLIC_OPERATOR(*)
  HYPERBOLIC_OPERATOR(/)

  friend HYPERBOLIC_INLINE Stack inverse_root(const Stack& x) {
    return HYPERBOLIC_EACH(inverse_root(x.row[r]));
  }
  friend HYPERBOLIC_INLINE Stack log_1p(const Stack& x) {
    Stack k, f;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) split_1p(x.row[r], k.row[r], f.row[r]);
    return log_from_parts(k, f);
  }
};

#undef HYPERBOLIC_OPERATOR
#undef HYPERBOLIC_EACH

}  // namespace
}  // namespace hyperbolic
