// Copies a tile's worth of attention's points into scratch memory, and writes rows of results.
#pragma once

#include "cpu/attention/jobs.h"
#include "cpu/elementary.h"
#include "cpu/listed/stored.h"
#include "cpu/tile.h"

namespace hyperbolic::attention {
namespace {

// Returns the stride of scratch rows. Rows a power of two apart would compete for the cache's sets.
HYPERBOLIC_INLINE int64_t padded_stride(int64_t width) { return scratch_width(width) + 16; }

// Calls `use` with a point's coordinates in float or in double. `spare` has room for one point.
template <class Use>
HYPERBOLIC_INLINE auto with_point(const Array& points, int64_t item, int64_t index, float* spare,
                                  Use use) {
  if (points.dtype == Dtype::kFloat64) return use(points.at<const double>(item, index));
  return use(point_as(points, item, index, spare, 0));
}

// The numbers that all pairs of a point share, from its squared norm. ops/attention.h defines them.
template <class Real>
struct Lift {
  Real height, rise;

  HYPERBOLIC_INLINE Lift(Real norm2, double c)
      : height(square_root(1 + c * norm2)), rise(norm2 / (1 + height)) {}
};

// Up to kTile points in T. Zeros fill each row, and the points up to a whole vector of them.
template <class T>
struct PointTile {
  int count = 0;
  int64_t width, stride;
  T* coordinates;
  alignas(kScratchAlignment) double norm2[kTile];
  alignas(kScratchAlignment) T height[kTile], rise[kTile];
  alignas(kScratchAlignment) T poison[kTile];  // It is NaN for a point out of range, and else 0.

  void allocate(Arena& arena, int64_t of_width) {
    width = of_width, stride = padded_stride(width);
    coordinates = arena.take<T>(kTile * stride);
    spare_ = arena.take<float>(stride);
  }

  HYPERBOLIC_INLINE T* operator[](int i) const { return coordinates + i * stride; }
  HYPERBOLIC_INLINE int lanes() const { return round_up(count, kLanes<T>); }

  // Reads the points `index(0)` to `index(of_count - 1)` of an item.
  template <class Index>
  void read(const Array& points, int64_t item, int of_count, double c, Index index) {
    count = of_count;
    for (int first = 0; first < lanes(); first += kLanes<double>) {
      Vec<double> squares[kLanes<double>];
      for (int lane = 0, i = first; lane < kLanes<double>; ++lane, ++i) {
        const auto copy_point = [&](const auto* from) { return copy(from, (*this)[i]); };
        squares[lane] = i < count ? with_point(points, item, index(i), spare_, copy_point) : 0;
      }
      store(norm2 + first, sum_each(squares));
    }
    for (int i = 0; i < lanes(); ++i) {
      const bool is_in_range = AttentionLimits::is_in_range(norm2[i], c, kIsSingle<T>);
      poison[i] = is_in_range ? 0 : NAN;
      if (is_in_range && i < count) continue;
      memset((*this)[i], 0, stride * sizeof(T));
      norm2[i] = 0;
    }
    for (int i = 0; i < lanes(); i += kLanes<double>) {
      const Lift lift(load(norm2 + i), c);
      store(height + i, lift.height);
      store(rise + i, lift.rise);
    }
  }

 private:
  // Copies a point, and returns lanes that add up to its squared norm.
  template <class S>
  HYPERBOLIC_INLINE Vec<double> copy(const S* from, T* to) const {
    if constexpr (sizeof(S) > sizeof(T)) {
      return NAN;  // Points in float64 are never computed on in float32.
    } else {
      for_each_vector<T>(
          width, [&](int64_t at, auto lanes) { store(to + at, load_as<T>(from + at, lanes)); });
      return sum_over_vectors(width, [&](int64_t at, auto lanes) {
        const Vec<double> values = load_as<double>(from + at, lanes);
        return values * values;
      });
    }
  }

  float* spare_;
};

// Writes `values(at)`, a vector of T's, into a row of a result. With `kAdds`, it adds them.
template <class T, bool kAdds = false, class Values>
HYPERBOLIC_INLINE void write_row(const Array& result, int64_t item, int64_t row, Values values) {
  const auto write = [&](auto* to) {
    for_each_vector<T>(result.size[2], [&](int64_t at, auto lanes) {
      store(to + at, kAdds ? values(at) + load_as<T>(to + at, lanes) : values(at), lanes);
    });
  };
  if constexpr (!kIsSingle<T>) {
    if (result.dtype == Dtype::kFloat64) return write(result.at<double>(item, row));
  }
  write(result.at<float>(item, row));
}

}  // namespace
}  // namespace hyperbolic::attention
