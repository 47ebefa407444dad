// A panel: consecutive points of a segment, copied into scratch memory with what the tiles need of
// each. It also collects their gradients, and takes those back to the caller's points at the end.
// glossary.h defines the symbols.
#pragma once

#include "cpu/tile.h"
#include "geometries/geometry.h"

namespace hyperbolic {
namespace {

// Each fast pair adds w (p_i - p_j) to the gradient of p_i, for some number w. A matrix product
// sums the terms -w p_j, and these two sums over j supply the rest.
template <class T>
struct WeightSums {
  Vec<T> w;  // of -w, for the term in p_i; 0 where the product used differences, which include it
  Vec<T> gap2;  // of -w gap2, for the gradient of log a
};

// Copies a point, and fills its last vector up with zeros. Returns the gap floor that its
// coordinates call for, which is 0 unless one of them is tiny and not 0.
template <class T>
HYPERBOLIC_INLINE T copy_point(const T* from, int64_t width, T* to) {
  constexpr T kTiny = FastRange<T>::kTinyCoordinate;
  Vec<T> least = 1;
  for_each_vector<T>(width, [&](int64_t at, auto lanes) {
    const Vec<T> v = load(from + at, lanes);
    store(to + at, v);
    least = minimum(v * v + select(v == 0, Vec<T>(1), 0), least);
  });
  return (least < kTiny * kTiny).lanes() ? FastRange<T>::kTinyGap2 : 0;
}

template <class T>
struct Panel {
  int64_t start = 0, count = 0;  // within the segment
  int64_t width, stride;
  const T** sources;  // the address of each x
  // (count, stride): p, padded with zeros. It is all zeros for a point that is not fast.
  T* points;
  T* norm2;  // of p
  T* a;
  T* gap_floor;         // It is infinite for a point that is not fast.
  double* exact_norm2;  // of x

  T* grad;  // (count, stride): the gradient of p, without the term in p_i
  // For each point as a row, these have lanes that are yet to be added up.
  WeightSums<T>* row_sums;
  WeightSums<T>* column_sums;  // For each point as a column, these have one lane.
  double* exact_grad_log_a;    // what the exact pairs add to the gradient of log a
  // Exact pairs and scaled differences add their gradient here. That is `grad` itself unless the
  // geometry maps to the ball.
  T* exact_grad;
  // Few points have exact pairs, so a separate row of `exact_grad` is cleared only on first use.
  bool* has_exact;

  Panel() = default;

  template <class Geometry>
  Panel(Arena& arena, int64_t capacity, int64_t width, const Geometry*)
      : width(width), stride(stride_for(width)) {
    capacity = round_up(capacity, kLanes<T>);
    sources = arena.take<const T*>(capacity);
    points = arena.take<T>(capacity * stride);
    norm2 = arena.take<T>(capacity);
    a = arena.take<T>(capacity);
    gap_floor = arena.take<T>(capacity);
    exact_norm2 = arena.take<double>(capacity);
    grad = arena.take<T>(capacity * stride);
    row_sums = arena.take<WeightSums<T>>(capacity);
    column_sums = arena.take<WeightSums<T>>(capacity / kLanes<T>);
    exact_grad_log_a = arena.take<double>(capacity);
    exact_grad = Geometry::kMapsToBall ? arena.take<T>(capacity * stride) : grad;
    has_exact = arena.take<bool>(capacity);
  }

  // Rows a large power of two apart would compete for a few sets of the cache.
  static int64_t stride_for(int64_t width) {
    const int64_t padded = round_up(width, kLanes<T>);
    return padded * sizeof(T) % 512 == 0 ? padded + kLanes<T> : padded;
  }

  // Returns a view of up to a tile's worth of these points, from `offset` on.
  Panel block(int64_t offset) const {
    Panel part = *this;
    part.start += offset;
    part.count = smaller<int64_t>(kTile, count - offset);
    part.sources += offset;
    part.points += offset * stride;
    part.norm2 += offset;
    part.a += offset;
    part.gap_floor += offset;
    part.exact_norm2 += offset;
    part.grad += offset * stride;
    part.row_sums += offset;
    part.column_sums += offset / kLanes<T>;
    part.exact_grad_log_a += offset;
    part.exact_grad += offset * stride;
    part.has_exact += offset;
    return part;
  }

  // Copies the points of a span in, and has the geometry prepare each.
  template <class Geometry, class Layout>
  void gather(const Geometry geometry, const Layout segment, const Array& array, Span span) {
    start = span.start;
    count = span.count;
    for (int64_t i = 0; i < kPrefetchDistance; ++i)
      fetch</* kToWrite = */ false>(segment, array, i);
    for (int64_t first = 0; first < count; first += kGroup) {
      for (int64_t i = first; i < first + kGroup; ++i) {
        fetch</* kToWrite = */ false>(segment, array, i + kPrefetchDistance);
        sources[i] = segment.template point<T>(array, start + smaller(i, count - 1));
        gap_floor[i] = copy_point(sources[i], width, points + i * stride);
      }
      store(exact_norm2 + first, group_norm2(points + first * stride));
    }
    for (int64_t i = 0; i < round_up(count, kLanes<T>); ++i) {
      const PreparedPoint point =
          i < count ? geometry.template prepare<T>(exact_norm2[i]) : PreparedPoint{};
      T* const row = points + i * stride;
      if (!point.is_fast) {
        memset(row, 0, stride * sizeof(T));
        norm2[i] = a[i] = 0;
        gap_floor[i] = INFINITY;
        continue;
      }
      if constexpr (Geometry::kMapsToBall) {
        for (int64_t at = 0; at < width; ++at) row[at] *= point.to_ball;
      }
      norm2[i] = point.to_ball * point.to_ball * exact_norm2[i];
      a[i] = point.a;
      gap_floor[i] += T(point.gap_floor);
    }
  }

  void clear_gradient() const {
    const int64_t padded = round_up(count, kLanes<T>);
    memset(grad, 0, count * stride * sizeof(T));
    memset(static_cast<void*>(row_sums), 0, padded * sizeof(WeightSums<T>));
    memset(static_cast<void*>(column_sums), 0, padded / kLanes<T> * sizeof(WeightSums<T>));
    memset(exact_grad_log_a, 0, count * sizeof(double));
    memset(has_exact, 0, count);
  }

  // Returns whether the gradient of p must be computed. If p depends on c, that of c needs it too.
  template <class Geometry>
  static bool needs_grad_p(const Array& grad, const double* grad_c) {
    return grad.given || (Geometry::kMapsToBall && grad_c);
  }

  // Returns the row to which an exact pair adds the gradient of point i.
  template <class Geometry>
  HYPERBOLIC_INLINE T* exact_grad_of(int64_t i) const {
    T* const row = exact_grad + i * stride;
    if (Geometry::kMapsToBall && !has_exact[i]) {
      memset(row, 0, stride * sizeof(T));
      has_exact[i] = true;
    }
    return row;
  }

  // Takes the gradients of p and log a back to x. If `into` is given, it adds `scale` times the
  // result to that, or overwrites it if `is_first`. Returns what the points add to the gradient of
  // c.
  template <class Geometry, class Layout>
  double write_gradient(const Geometry geometry, const Layout segment, const Array& into,
                        double scale, bool is_first) const {
    double grad_c = 0;
    for (int64_t i = 0; into.given && i < kPrefetchDistance; ++i)
      fetch</* kToWrite = */ true>(segment, into, i);
    for (int64_t first = 0; first < count; first += kLanes<T>) {
      const WeightSums<T> weights = weight_sums_from(first);
      for (int64_t i = first; i < smaller(first + kLanes<T>, count); ++i) {
        const double minus_w = weights.w.raw[i - first], norm2_x = exact_norm2[i];
        const double grad_log_a = exact_grad_log_a[i] - 0.5 * weights.gap2.raw[i - first];
        const T *x = sources[i], *sums = grad + i * stride;
        // The gradient of p is sums + of_x x.
        double of_x = -minus_w, x_dot_grad_p = 0;
        if (Geometry::kMapsToBall && gap_floor[i] < INFINITY) {
          of_x *= geometry.template prepare<T>(norm2_x).to_ball;
          x_dot_grad_p = of_x * norm2_x + dot(x, sums);
        }
        const PointGradient of_point = geometry.point_gradient(norm2_x, x_dot_grad_p, grad_log_a);
        grad_c += of_point.grad_c;
        if (!into.given) continue;
        fetch</* kToWrite = */ true>(segment, into, i + kPrefetchDistance);
        T* row = segment.template point<T>(into, start + i);
        const double of_sums = scale * of_point.of_grad_p;
        of_x = of_sums * of_x + scale * of_point.of_x;
        if (gap_floor[i] < INFINITY)
          combine<T>(row, is_first, of_sums, sums, of_x, x);
        else  // The coefficient may not fit in T, and the coordinates may not be finite.
          combine<double>(row, is_first, of_sums, sums, of_x, of_x == 0 ? points + i * stride : x);
        if (Geometry::kMapsToBall && has_exact[i])
          combine<double>(row, false, scale, exact_grad + i * stride, 0, points + i * stride);
      }
    }
    return grad_c;
  }

 private:
  static constexpr int kGroup = kLanes<double>;
  static constexpr int kPrefetchDistance = 8;  // points

  // Prefetches the start of point i. A layout may take the points in any order, which the hardware
  // prefetcher cannot predict. It does find the rest of a long row by itself.
  template <bool kToWrite, class Layout>
  HYPERBOLIC_INLINE void fetch(const Layout& segment, const Array& array, int64_t i) const {
    constexpr int kLine = 64 / sizeof(T), kMostLines = 4;
    if (i >= count) return;
    const T* row = segment.template point<T>(array, start + i);
    const int64_t end = smaller<int64_t>(width, kMostLines * kLine);
    for (int at = 0; at < end; at += kLine) __builtin_prefetch(row + at, kToWrite);
  }

  // Returns the complete sums of the points from `first` on, with one point in each lane.
  HYPERBOLIC_INLINE WeightSums<T> weight_sums_from(int64_t first) const {
    Vec<T> minus_w[kLanes<T>], gap2[kLanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      minus_w[i] = row_sums[first + i].w;
      gap2[i] = row_sums[first + i].gap2;
    }
    const WeightSums<T> as_column = column_sums[first / kLanes<T>];
    return {as_column.w + sum_each(minus_w), as_column.gap2 + sum_each(gap2)};
  }

  HYPERBOLIC_INLINE double dot(const T* u, const T* v) const {
    return sum_lanes(sum_over_vectors(width, [&](int64_t at, auto lanes) {
      return load_as<double>(u + at, lanes) * load_as<double>(v + at, lanes);
    }));
  }

  // Computes of_sums * sums + of_x * x in the type S, and adds it to the row or overwrites that.
  template <class S>
  HYPERBOLIC_INLINE void combine(T* row, bool is_first, Vec<S> of_sums, const T* sums, Vec<S> of_x,
                                 const T* x) const {
    for_each_vector<S>(width, [&](int64_t at, auto lanes) {
      const Vec<S> part = of_sums * load_as<S>(sums + at) + of_x * load_as<S>(x + at, lanes);
      store(row + at, is_first ? part : load_as<S>(row + at, lanes) + part, lanes);
    });
  }

  // Returns the squared norms of kGroup points. In float32 the points advance together, so that no
  // addition waits for the one before it.
  HYPERBOLIC_INLINE Vec<double> group_norm2(const T* first) const {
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
