// A run of points gathered into scratch memory, with what the tiles need of each.
#pragma once

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "formulas/pairs.h"

namespace hyperbolic {
namespace {

// Hands out scratch memory; with no memory, it only measures.
struct Arena {
  uintptr_t next;

  template <class T>
  T* take(int64_t count) {
    const uintptr_t start = next;
    next += round_up(count * sizeof(T), kScratchAlignment);
    return reinterpret_cast<T*>(start);
  }
};

template <class T>
struct Panel {
  const Array* source = nullptr;
  int64_t start = 0, count = 0;  // within the segment
  int64_t stride;
  T* points;  // (count, stride), padded with zeros; all zeros for a point that is not fast
  T* grad;    // (count, stride): the gradient is grad + pull * point
  T* pull;
  Vec<T>* pull_lanes;  // more of the pull, yet to be summed
  T* norm2;
  T* a;      // 1 / (1 - c|x|^2)
  T* c_a;    // c a
  T* floor;  // a pair is fast only if its squared gap reaches the sum of its floors
  double* exact_norm2;

  Panel(Arena& arena, int64_t capacity, int64_t width) {
    capacity = round_up(capacity, kLanes<T>);
    stride = round_up(width, kLanes<T>);
    // Rows a large power of two apart would compete for a few sets of the cache.
    if (stride * sizeof(T) % 512 == 0) stride += kLanes<T>;
    points = arena.take<T>(capacity * stride);
    grad = arena.take<T>(capacity * stride);
    pull = arena.take<T>(capacity);
    pull_lanes = arena.take<Vec<T>>(capacity);
    norm2 = arena.take<T>(capacity);
    a = arena.take<T>(capacity);
    c_a = arena.take<T>(capacity);
    floor = arena.take<T>(capacity);
    exact_norm2 = arena.take<double>(capacity);
  }

  // Up to a tile's worth of these points, in the same memory.
  Panel block(int64_t offset) const {
    Panel part = *this;
    part.start += offset;
    part.count = smaller<int64_t>(kTile, count - offset);
    part.points += offset * stride;
    part.grad += offset * stride;
    part.pull += offset;
    part.pull_lanes += offset;
    part.norm2 += offset;
    part.a += offset;
    part.c_a += offset;
    part.floor += offset;
    part.exact_norm2 += offset;
    return part;
  }

  void gather(const PairProblem& p, const Array& array, int64_t segment, Span span) {
    source = &array;
    start = span.start;
    count = span.count;
    const int64_t padded = round_up(count, kLanes<T>), width = p.width();
    const double c = p.c.read();
    for (int64_t first = 0; first < count; first += kGroup) {
      for (int64_t i = first; i < first + kGroup; ++i) {
        pack(i, p.point<T>(array, segment, start + smaller(i, count - 1)), width);
      }
      store(exact_norm2 + first, group_norm2(points + first * stride, width));
    }
    for (int64_t i = 0; i < padded; ++i) {
      const double exact_a = i < count ? 1 / Margin(1 - c * exact_norm2[i]).value : NAN;
      if (i < count && FastRange<T>::holds(c, exact_norm2[i], exact_a)) {
        norm2[i] = exact_norm2[i];
        a[i] = exact_a;
        c_a[i] = c * exact_a;
      } else {
        memset(points + i * stride, 0, stride * sizeof(T));
        norm2[i] = a[i] = c_a[i] = 0;
        floor[i] = INFINITY;
      }
    }
    if (p.needs_gradient()) {
      memset(grad, 0, count * stride * sizeof(T));
      memset(pull, 0, padded * sizeof(T));
      for (int64_t i = 0; i < count; ++i) pull_lanes[i] = 0;
    }
  }

  void add_gradient_to(const PairProblem& p, const Array& array, int64_t segment,
                       bool is_first) const {
    if (!array.given) return;
    const Vec<T> scale = p.result_scale(p.x_count(segment)) * orders_per_visit(p);
    const int64_t width = p.width();
    for (int64_t i = 0; i < count; ++i) {
      T* row = p.point<T>(array, segment, start + i);
      const T *sums = grad + i * stride, *point = points + i * stride;
      const Vec<T> radial = pull[i] + sum_lanes(pull_lanes[i]);
      for_each_vector<T>(width, [&](int64_t at, auto lanes) {
        const Vec<T> gradient = load(sums + at) + radial * load(point + at);
        store(row + at, (is_first ? 0 : load(row + at, lanes)) + scale * gradient, lanes);
      });
    }
  }

 private:
  static constexpr int kGroup = kLanes<double>;

  HYPERBOLIC_INLINE void pack(int64_t i, const T* row, int64_t width) const {
    constexpr T kTiny = FastRange<T>::kTinyCoordinate;
    T* packed = points + i * stride;
    Vec<T> least = 1;
    for_each_vector<T>(width, [&](int64_t at, auto lanes) {
      const Vec<T> v = load(row + at, lanes);
      store(packed + at, v);
      least = minimum(v * v + select(v == 0, Vec<T>(1), 0), least);
    });
    floor[i] = (least < kTiny * kTiny).lanes() ? FastRange<T>::kTinyGap2 : 0;
  }

  // The rows advance together, so that no addition waits for the one before it.
  HYPERBOLIC_INLINE Vec<double> group_norm2(const T* first, int64_t width) const {
    Vec<double> sums[kGroup] = {};
    if constexpr (kIsSingle<T>) {
      for (int64_t at = 0; at < width; at += kLanes<double>) {
#pragma GCC unroll 8
        for (int r = 0; r < kGroup; ++r) {
          const Vec<double> v = load_as<double>(first + r * stride + at);
          sums[r] += v * v;
        }
      }
    } else {
      for (int r = 0; r < kGroup; ++r) sums[r] = norm2_lanes(first + r * stride, width);
    }
    return sum_each(sums);
  }
};

}  // namespace
}  // namespace hyperbolic
