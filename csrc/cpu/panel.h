// A run of points gathered into scratch memory, with what the tiles need of each.
#pragma once

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "geometries/geometry.h"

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

// Partial sums of a point's gradient. With w (p_i - p_j) for the gradient of p_i that a pair gives,
// these are the sums of -w where the product leaves p_i out, and of -w |p_i - p_j|^2.
template <class T>
struct Pull {
  Vec<T> own, gap2;
};

template <class T>
struct Panel {
  const Array* source = nullptr;
  int64_t start = 0, count = 0;  // within the segment
  int64_t stride;
  T* points;  // (count, stride): p, padded with zeros; all zeros for a point that is not fast
  T* norm2;   // of p
  T* a;
  T* floor;             // a pair is fast only if its squared gap reaches the sum of its floors
  double* exact_norm2;  // of x

  T* grad;                // (count, stride): the gradient of p, less its own pull
  Pull<T>* row_pulls;     // one for each point as a row, still spread over the lanes
  Pull<T>* column_pulls;  // one lane for each point as a column
  double* exact_grad_log_a;
  T* exact_grad;    // as `grad`, but of x, where that is not p
  bool* has_exact;  // Few points have, so a row of those is cleared only when it is first needed.

  Panel(Arena& arena, int64_t capacity, int64_t width, bool stretches) {
    capacity = round_up(capacity, kLanes<T>);
    stride = round_up(width, kLanes<T>);
    // Rows a large power of two apart would compete for a few sets of the cache.
    if (stride * sizeof(T) % 512 == 0) stride += kLanes<T>;
    points = arena.take<T>(capacity * stride);
    norm2 = arena.take<T>(capacity);
    a = arena.take<T>(capacity);
    floor = arena.take<T>(capacity);
    exact_norm2 = arena.take<double>(capacity);
    grad = arena.take<T>(capacity * stride);
    row_pulls = arena.take<Pull<T>>(capacity);
    column_pulls = arena.take<Pull<T>>(capacity / kLanes<T>);
    exact_grad_log_a = arena.take<double>(capacity);
    exact_grad = stretches ? arena.take<T>(capacity * stride) : grad;
    has_exact = arena.take<bool>(capacity);
  }

  // Up to a tile's worth of these points, in the same memory.
  Panel block(int64_t offset) const {
    Panel part = *this;
    part.start += offset;
    part.count = smaller<int64_t>(kTile, count - offset);
    part.points += offset * stride;
    part.norm2 += offset;
    part.a += offset;
    part.floor += offset;
    part.exact_norm2 += offset;
    part.grad += offset * stride;
    part.row_pulls += offset;
    part.column_pulls += offset / kLanes<T>;
    part.exact_grad_log_a += offset;
    part.exact_grad += offset * stride;
    part.has_exact += offset;
    return part;
  }

  template <class Geometry, class Layout>
  void gather(const Geometry geometry, const Layout segment, const Array& array, Span span) {
    source = &array;
    start = span.start;
    count = span.count;
    const int64_t width = array.size[2];
    for (int64_t i = 0; i < kAhead; ++i) fetch</* kToWrite = */ false>(segment, array, i);
    for (int64_t first = 0; first < count; first += kGroup) {
      for (int64_t i = first; i < first + kGroup; ++i) {
        fetch</* kToWrite = */ false>(segment, array, i + kAhead);
        pack(i, segment.template point<T>(array, start + smaller(i, count - 1)), width);
      }
      store(exact_norm2 + first, group_norm2(points + first * stride, width));
    }
    for (int64_t i = 0; i < round_up(count, kLanes<T>); ++i) {
      const Prepared point = i < count ? geometry.template before<T>(exact_norm2[i]) : Prepared{};
      T* const row = points + i * stride;
      if (!point.is_fast) {
        memset(row, 0, stride * sizeof(T));
        norm2[i] = a[i] = 0;
        floor[i] = INFINITY;
        continue;
      }
      if constexpr (Geometry::kStretches) {
        for (int64_t at = 0; at < width; ++at) row[at] *= point.stretch;
      }
      norm2[i] = point.stretch * point.stretch * exact_norm2[i];
      a[i] = point.a;
      floor[i] += T(point.floor);
    }
  }

  void clear_gradient() const {
    const int64_t padded = round_up(count, kLanes<T>);
    memset(grad, 0, count * stride * sizeof(T));
    memset(static_cast<void*>(row_pulls), 0, padded * sizeof(Pull<T>));
    memset(static_cast<void*>(column_pulls), 0, padded / kLanes<T> * sizeof(Pull<T>));
    memset(exact_grad_log_a, 0, count * sizeof(double));
    memset(has_exact, 0, count);
  }

  // Where an exact pair adds to the gradient of point i.
  template <class Geometry>
  HYPERBOLIC_INLINE T* exact_grad_of(int64_t i) const {
    T* const row = exact_grad + i * stride;
    if (Geometry::kStretches && !has_exact[i]) {
      memset(row, 0, stride * sizeof(T));
      has_exact[i] = true;
    }
    return row;
  }

  // Takes the gradients of p and log a back to x, and adds `scale` times that to `into`, if it is
  // given. Returns what they add to the gradient of c.
  template <class Geometry, class Layout>
  double join_gradient(const Geometry geometry, const Layout segment, const Array& into,
                       double scale, bool is_first) const {
    double grad_c = 0;
    for (int64_t i = 0; into.given && i < kAhead; ++i)
      fetch</* kToWrite = */ true>(segment, into, i);
    for (int64_t first = 0; first < count; first += kLanes<T>) {
      const Pull<T> pulls = pulls_from(first);
      for (int64_t i = first; i < smaller(first + kLanes<T>, count); ++i) {
        const double own = pulls.own.raw[i - first], norm2_x = exact_norm2[i];
        const double grad_log_a = exact_grad_log_a[i] - 0.5 * pulls.gap2.raw[i - first];
        const T *x = segment.template point<T>(*source, start + i), *sums = grad + i * stride;
        // The gradient of p is sums + of_x x.
        double of_x = -own, x_dot_grad_p = 0;
        if (Geometry::kStretches && floor[i] < INFINITY) {
          of_x *= geometry.template before<T>(norm2_x).stretch;
          x_dot_grad_p = of_x * norm2_x + dot(x, sums);
        }
        const Joined joined = geometry.after(norm2_x, x_dot_grad_p, grad_log_a);
        grad_c += joined.grad_c;
        if (!into.given) continue;
        fetch</* kToWrite = */ true>(segment, into, i + kAhead);
        T* row = segment.template point<T>(into, start + i);
        const double of_sums = scale * joined.of_grad_p;
        of_x = of_sums * of_x + scale * joined.of_x;
        if (floor[i] < INFINITY)
          combine<T>(row, is_first, of_sums, sums, of_x, x);
        else  // Its coefficient may not fit in T, and its coordinates may not be finite.
          combine<double>(row, is_first, of_sums, sums, of_x, of_x == 0 ? points + i * stride : x);
        if (Geometry::kStretches && has_exact[i])
          combine<double>(row, false, scale, exact_grad + i * stride, 0, points + i * stride);
      }
    }
    return grad_c;
  }

 private:
  static constexpr int kGroup = kLanes<double>;
  static constexpr int kAhead = 8;  // points

  // A layout may take the rows in any order, so the processor does not see them coming. It finds
  // the rest of a long row by itself.
  template <bool kToWrite, class Layout>
  HYPERBOLIC_INLINE void fetch(const Layout& segment, const Array& array, int64_t i) const {
    constexpr int kLine = 64 / sizeof(T), kMostLines = 4;
    if (i >= count) return;
    const T* row = segment.template point<T>(array, start + i);
    const int64_t width = smaller<int64_t>(array.size[2], kMostLines * kLine);
    for (int at = 0; at < width; at += kLine) __builtin_prefetch(row + at, kToWrite);
  }

  // Those of a vector of points, one in each lane.
  HYPERBOLIC_INLINE Pull<T> pulls_from(int64_t first) const {
    Vec<T> own[kLanes<T>], gap2[kLanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      own[i] = row_pulls[first + i].own;
      gap2[i] = row_pulls[first + i].gap2;
    }
    const Pull<T> as_column = column_pulls[first / kLanes<T>];
    return {as_column.own + sum_each(own), as_column.gap2 + sum_each(gap2)};
  }

  HYPERBOLIC_INLINE double dot(const T* u, const T* v) const {
    return sum_lanes(sum_over_vectors(source->size[2], [&](int64_t at, auto lanes) {
      return load_as<double>(u + at, lanes) * load_as<double>(v + at, lanes);
    }));
  }

  // row (+)= of_sums sums + of_x x, computed in S.
  template <class S>
  HYPERBOLIC_INLINE void combine(T* row, bool is_first, Vec<S> of_sums, const T* sums, Vec<S> of_x,
                                 const T* x) const {
    for_each_vector<S>(source->size[2], [&](int64_t at, auto lanes) {
      const Vec<S> part = of_sums * load_as<S>(sums + at) + of_x * load_as<S>(x + at, lanes);
      store(row + at, is_first ? part : load_as<S>(row + at, lanes) + part, lanes);
    });
  }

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
