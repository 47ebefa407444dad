// The scores and logits of a tile of attention's pairs.
//
// A tile is indexed [key][query], so each query has a lane of its own. A row's arithmetic is then
// the same whichever rows lie beside it, and its maximum and its sums need no work across lanes.
#pragma once

#include "cpu/attention/bias.h"
#include "cpu/products.h"
#include "formulas/pairs.h"
#include "formulas/softmax.h"

namespace hyperbolic::attention {
namespace {

template <class T>
HYPERBOLIC_INLINE Vec<T> larger(Vec<T> a, Vec<T> b) {
  return select(a > b, a, b);  // This is b if either is NaN.
}

// Returns exp(logit - largest), or 0 if that is too small to change any sum.
template <class T>
HYPERBOLIC_INLINE Vec<T> weight_of(Vec<T> logit, Vec<T> largest) {
  return SoftmaxTerm<Vec<T>>(largest - logit, 1 / kLn2).weight;
}

// A running maximum starts here. From -inf, a hidden pair's weight would be NaN.
template <class T>
constexpr T kLowest = kIsSingle<T> ? -FLT_MAX : -DBL_MAX;

// Says which pairs are too close for their t to come from a dot product in T.
template <class T>
class CloseTest {
 public:
  HYPERBOLIC_INLINE CloseTest(const Attention& p, int64_t item)
      : is_distance_(p.is_distance), steepness_(p.scale(item) / Limits::kSteepLogit) {
    if (kIsSingle<T>)
      fraction_ = Limits::kCloseInFloat32;
    else if (is_distance_)
      fraction_ = p.is_single() ? Limits::kCloseInFloat64 : Limits::kCloseIfSteep;
    else  // Only the scale's gradient depends on the leading digits of a tiny Lorentzian score.
      fraction_ = p.grad_scale ? 4 * Limits::kCloseInFloat64 : -1;
  }

  // Returns a bit for each lane.
  HYPERBOLIC_INLINE uint64_t operator()(Vec<T> twice_t, Vec<T> size) const {
    const uint64_t close = (twice_t < fraction_ * size).lanes();
    if (kIsSingle<T>) return close;
    const Vec<T> steep = steepness_ * size;  // The distance's slope is about 1 / sqrt(t).
    const Mask<T> is_steep = is_distance_ ? 2 * steep * steep > twice_t : 4 * steep > 1;
    return close | (is_steep && twice_t < Limits::kCloseIfSteep * size).lanes();
  }

 private:
  using Limits = AttentionLimits;
  bool is_distance_;
  T steepness_, fraction_;
};

// Returns a close pair's t, from the differences of its coordinates. `heights` is g_q + g_k.
template <class Q, class K>
double close_t(const Q* q, const K* k, int64_t width, double c, double heights) {
  Vec<double> gap2 = 0, norm2_gap = 0;
  for_each_vector<double>(width, [&](int64_t at, auto lanes) {
    const Vec<double> u = load_as<double>(q + at, lanes), v = load_as<double>(k + at, lanes);
    gap2 += (u - v) * (u - v);
    norm2_gap += (u - v) * (u + v);
  });
  const double rise_gap = sum_lanes(norm2_gap) / heights;
  return ::fmax(sum_lanes(gap2) - c * rise_gap * rise_gap, 0.) / 4;
}

// The strides of a matrix, for `multiply`.
template <class T>
struct Strided {
  const T* data;
  int64_t row, column;
};

// Computes a b, where a is (rows, depth) and b is (depth, columns). With `adds`, it adds to `out`.
template <class T>
HYPERBOLIC_INLINE void multiply(Strided<T> a, const T* b, int64_t b_stride, T* out,
                                int64_t out_stride, Sizes rows_depth_columns, bool adds) {
  Lookahead no_lookahead;
  const auto [rows, depth, columns] = rows_depth_columns;
  product<Form::kProduct, T>(
      {a.data, a.row, a.column, b, b_stride, depth, out, out_stride, adds, &no_lookahead}, rows,
      columns);
}

// Up to kTile queries.
template <class T>
struct Queries {
  RowList list;
  PointTile<T> points;
  T* transposed;  // [coordinate][query]

  void allocate(Arena& arena, const Attention& p) {
    points.allocate(arena, p.width());
    transposed = arena.take<T>(scratch_width(p.width()) * kTile);
  }

  // Reads the strip of this number among the rows of a block.
  void read(const Attention& p, RowList block, int strip) {
    list = {block.item, block.rows + strip * kTile, smaller(block.count - strip * kTile, kTile)};
    points.read(p.x, list.item, list.count, p.c(list.item), [&](int i) { return list.rows[i]; });
    transpose(points[0], points.stride, points.lanes(), p.width(), transposed, kTile);
  }
};

// Up to kTile keys and their values. They are read only once a query is found to see one of them.
template <class T>
struct Keys {
  Span span;
  PointTile<T> keys, values;
  bool are_read;

  void allocate(Arena& arena, const Attention& p) {
    keys.allocate(arena, p.width());
    values.allocate(arena, p.value_width());
  }

  void move_to(Span of_span) { span = of_span, are_read = false; }

  void read(const Attention& p, int64_t item) {
    const auto index = [&](int j) { return span.start + j; };
    keys.read(p.k, item / p.group_size(), span.count, p.c(item), index);
    values.read(p.v, item / p.group_size(), span.count, p.c(item), index);
    are_read = true;
  }
};

template <class T, bool kIsDistance>
class ScoreTile {
 public:
  alignas(kScratchAlignment) T logits[kTile][kTile];

  // Computes the logits. It returns false instead if the queries see none of the keys.
  bool compute(const Attention& p, const Queries<T>& queries, Keys<T>& keys) {
    const int64_t item = queries.list.item;
    if (!bias_.read(p, queries.list, keys.span)) return false;
    if (!keys.are_read) keys.read(p, item);
    const PointTile<T>&q = queries.points, &k = keys.keys;
    // A sum of equal terms drifts with their number, so a wide product is added up in runs.
    for (int64_t at = 0; at == 0 || at < p.width(); at += kTile) {
      multiply<T>({k[0] + at, k.stride, 1}, queries.transposed + at * kTile, kTile, twice_t_[0],
                  kTile, {k.count, smaller<int64_t>(p.width() - at, kTile), q.count}, at > 0);
    }
    subtract_from_sizes(CloseTest<T>(p, item), q, k, p.c(item));
    if constexpr (kIsDistance) find_distances(q.lanes(), k.count, p.c(item));
    for (int i = 0; i < q.lanes(); i += kLanes<T>) {
      const Vec<T> rate = load(q.poison + i) - T(p.scale(item));
      for (int j = 0; j < k.count; ++j) {
        const Vec<T> poison = k.poison[j] + keys.values.poison[j];
        store(logits[j] + i, multiply_add(rate, score(j, i), poison));
      }
    }
    bias_.add_to(logits, k.count, q.lanes());
    return true;
  }

  // These take a key, and the first of a vector of queries.
  HYPERBOLIC_INLINE Vec<T> t(int j, int i) const { return T(0.5) * load(twice_t_[j] + i); }
  HYPERBOLIC_INLINE Vec<T> score(int j, int i) const {
    return kIsDistance ? load(distances_[j] + i) : 2 * load(twice_t_[j] + i);
  }
  // This is the score's derivative in t. It is 0 for equal points, and infinite for a close pair
  // that is left to float64.
  HYPERBOLIC_INLINE Vec<T> slope(int j, int i) const {
    return kIsDistance ? load(slopes_[j] + i) : Vec<T>(4);
  }

 private:
  static constexpr T kLeftToFloat64 = -1;

  // Turns the dot products into 2 t.
  void subtract_from_sizes(CloseTest<T> is_close, const PointTile<T>& q, const PointTile<T>& k,
                           double c) {
    for (int i = 0; i < q.lanes(); i += kLanes<T>) {
      const Vec<T> height = load(q.height + i), rise = load(q.rise + i);
      for (int j = 0; j < k.count; ++j) {
        const Vec<T> size = multiply_add(height, k.rise[j], rise);
        const Vec<T> twice_t = size - load(twice_t_[j] + i);
        store(twice_t_[j] + i, twice_t);
        if constexpr (kIsDistance || !kIsSingle<T>) {
          for (uint64_t close = is_close(twice_t, size); close; close &= close - 1)
            measure_close(q, i + __builtin_ctzll(close), k, j, c);
        }
      }
    }
  }

  void measure_close(const PointTile<T>& q, int i, const PointTile<T>& k, int j, double c) {
    if constexpr (kIsSingle<T>)
      twice_t_[j][i] = memcmp(q[i], k[j], q.width * sizeof(T)) == 0 ? 0 : kLeftToFloat64;
    else
      twice_t_[j][i] = 2 * close_t(q[i], k[j], q.width, c, q.height[i] + k.height[j]);
  }

  void find_distances(int lanes, int keys, double c) {
    const Curvature<Vec<T>> curvature{Curvature<T>(T(c))};
    // Two short loops overlap more of their iterations than one long one does.
    for (int j = 0; j < keys; ++j) {
      for (int i = 0; i < lanes; i += kLanes<T>) {
        const Vec<T> given = t(j, i);
        const DistanceRoots<Vec<T>> roots(larger<T>(given, 0), curvature);
        const Vec<T> otherwise = select(given < 0, Vec<T>(INFINITY), Vec<T>(0));
        store(slopes_[j] + i, select(given > 0, roots.slope, otherwise));
        store(distances_[j] + i, roots.excess);
      }
    }
    for (int j = 0; j < keys; ++j) {
      for (int i = 0; i < lanes; i += kLanes<T>)
        store(distances_[j] + i, log_1p(load(distances_[j] + i)) * curvature.inverse_root);
    }
  }

  static constexpr int kKept = kIsDistance ? kTile : 1;
  alignas(kScratchAlignment) T twice_t_[kTile][kTile];
  alignas(kScratchAlignment) T distances_[kKept][kTile], slopes_[kKept][kTile];
  BiasTile<T> bias_;
};

}  // namespace
}  // namespace hyperbolic::attention
