// Computes the distances of a strip: all the rows of a tile, by one SIMD vector of its columns.
//
// The square roots have one loop, the logarithms another, and the reduction a third in cpu/pairs.h.
// As one loop they would leave too few registers to interleave enough pairs.
#pragma once

#include "cpu/elementary.h"
#include "cpu/tile.h"

namespace hyperbolic {
namespace {

#define HYPERBOLIC_EACH(expression) \
  from([&](int r) __attribute__((always_inline)) { return expression; })
#define HYPERBOLIC_OPERATOR(op)                                                \
  friend HYPERBOLIC_INLINE Stack operator op(const Stack& a, const Stack& b) { \
    return HYPERBOLIC_EACH(a.row[r] op b.row[r]);                              \
  }

// `Stack<T>` treats several SIMD vectors as one number, to interleave their instructions.
//
// A distance is a chain of some thirty dependent instructions, and the processor overlaps few such
// chains by itself. A formula that is evaluated on a stack takes each step for all of its vectors
// before the next step.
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

template <class T>
struct Strip {
  using Real = Stack<T>;
  Vec<T> d[kTile], slope[kTile];  // each row's distances, and their derivatives in t

  // Computes the slopes, and leaves each pair's `DistanceRoots::excess` in `d` for
  // `take_logarithms`. It reads whole stacks of rows. A negative gap2 gives results that mean
  // nothing.
  __attribute__((noinline)) void take_roots(const T* gaps2, const T* row_a, int rows,
                                            Vec<T> column_a, const Curvature<T>& of_ball) {
    const Curvature<Real> curvature(of_ball);
    for (int i = 0; i < rows; i += Real::kRows) {
      const Real t = Real::from(
          [&](int r) { return load(gaps2 + (i + r) * kTile) * (row_a[i + r] * column_a); });
      const DistanceRoots<Real> roots(t, curvature);
      roots.slope.copy_to(slope + i);
      roots.excess.copy_to(d + i);
    }
  }

  __attribute__((noinline)) void take_logarithms(int rows, const Curvature<T>& of_ball) {
    const Real inverse_root = of_ball.inverse_root;
    for (int i = 0; i < rows; i += Real::kRows) {
      const Real excess = Real::from([&](int r) { return d[i + r]; });
      (log_1p(excess) * inverse_root).copy_to(d + i);
    }
  }
};

}  // namespace
}  // namespace hyperbolic
