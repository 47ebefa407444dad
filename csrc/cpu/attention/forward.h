// Attention's forward pass over a block of rows, in T.
//
// The block is a few strips of kTile rows, which share the work of reading each tile of keys. A
// tile's sums are made in T and then added in float64, so their error does not grow with the
// length.
#pragma once

#include "cpu/attention/midpoint.h"
#include "cpu/attention/scores.h"

namespace hyperbolic::attention {
namespace {

constexpr int kMostStrips = kAttentionRows / kTile;

HYPERBOLIC_INLINE int strips_for(int64_t rows) {
  return int(smaller<int64_t>(divide_up(rows, kTile), kMostStrips));
}

// Calls `visit()` for each tile of the keys that a block's last row may see.
template <class T, class Visit>
HYPERBOLIC_INLINE void for_each_key_tile(const Attention& p, RowList block, Keys<T>& keys,
                                         Visit visit) {
  const Span seen{0, p.keys_for(block.rows[block.count - 1])};
  for (int64_t start = 0; start < seen.count; start += kTile) {
    keys.move_to(seen.tile_at(start));
    visit();
  }
}

template <class T, bool kIsDistance>
class Forward {
 public:
  Forward(const Attention& p, Arena& arena) : p_(p) {
    const int64_t elements = scratch_width(p.value_width()) * kTile;
    for (int s = 0; s < strips_for(p.rows()); ++s) {
      strips_[s].queries.allocate(arena, p);
      strips_[s].space = arena.take<double>(elements);
    }
    keys_.allocate(arena, p);
    scores_ = arena.take<ScoreTile<T, kIsDistance>>(1);
    tile_space_ = arena.take<T>(elements);
    midpoints_ = arena.take<double>(kTile * padded_stride(p.value_width()));
  }

  // Calls `use(index, result, passes)` for the rows of the block, in their order. In float32, it
  // may leave out rows for which both passes need float64.
  template <class Use>
  void run(RowList block, Use use) {
    const int strips = strips_for(block.count);
    for (int s = 0; s < strips; ++s) start(strips_[s], block, s);
    for_each_key_tile(p_, block, keys_, [&] {
      for (Strip* strip = strips_; strip < strips_ + strips; ++strip) {
        if (!strip->is_given_up && scores_->compute(p_, strip->queries, keys_)) add_tile(*strip);
      }
    });
    const int64_t width = p_.value_width(), stride = padded_stride(width);
    for (int s = 0; s < strips; ++s) {
      const Strip& strip = strips_[s];
      if (strip.is_given_up) continue;
      transpose(strip.space, kTile, int(width), strip.queries.list.count, midpoints_, stride);
      for (int i = 0; i < strip.queries.list.count; ++i) {
        const RowResult result(midpoints_ + i * stride, width, strip.height[i], strip.total[i],
                               strip.largest[i], p_.c(block.item));
        use(s * kTile + i, result, passes_in_float64(strip, i, result));
      }
    }
  }

 private:
  using Limits = AttentionLimits;

  struct Strip {
    Queries<T> queries;
    double* space;  // S, as [coordinate][query]
    alignas(kScratchAlignment) double height[kTile], total[kTile];
    alignas(kScratchAlignment) T largest[kTile];
    // This is the largest size of a score's terms, among the keys that have had a weight.
    alignas(kScratchAlignment) T size[kTile];
    bool is_given_up;  // whether all of its rows are already known to need float64
  };

  void start(Strip& strip, RowList block, int number) {
    strip.queries.read(p_, block, number);
    memset(strip.space, 0, scratch_width(p_.value_width()) * kTile * sizeof(double));
    for (int i = 0; i < kTile; ++i) {
      strip.height[i] = strip.total[i] = strip.size[i] = 0;
      strip.largest[i] = kLowest<T>;
    }
    strip.is_given_up = false;
  }

  void add_tile(Strip& strip) {
    const PointTile<T>&q = strip.queries.points, &v = keys_.values;
    alignas(kScratchAlignment) T decay[kTile], height[kTile], total[kTile];
    for (int i = 0; i < q.lanes(); i += kLanes<T>) {
      const Vec<T> before = load(strip.largest + i), largest = largest_logit(i, before);
      store(strip.largest + i, largest);
      store(decay + i, weight_of(before, largest));
      find_weights(strip, i, height + i, total + i);
    }
    multiply<T>({v[0], 1, v.stride}, scores_->logits[0], kTile, tile_space_, kTile,
                {v.width, v.count, q.count}, false);

    const auto add = [&, lanes = q.lanes()](double* sums, const T* terms) {
      for (int i = 0; i < lanes; i += kLanes<double>) {
        store(sums + i,
              multiply_add(load(sums + i), load_as<double>(decay + i), load_as<double>(terms + i)));
      }
    };
    add(strip.height, height);
    add(strip.total, total);
    for (int64_t e = 0; e < v.width; ++e) add(strip.space + e * kTile, tile_space_ + e * kTile);

    strip.is_given_up = kIsSingle<T>;
    for (int i = 0; i < q.count && strip.is_given_up; ++i)
      strip.is_given_up = !(logit_size(strip, i) <= Limits::kLogitSizesInBackward);
  }

  HYPERBOLIC_INLINE Vec<T> largest_logit(int i, Vec<T> largest) const {
    for (int j = 0; j < keys_.keys.count; ++j)
      largest = larger(load(scores_->logits[j] + i), largest);
    return largest;
  }

  // Replaces the logits of one vector of queries by their weights, and writes the tile's sums.
  HYPERBOLIC_INLINE void find_weights(Strip& strip, int i, T* height_sum, T* total_sum) {
    const PointTile<T>&q = strip.queries.points, &k = keys_.keys;
    const Vec<T> largest = load(strip.largest + i), g = load(q.height + i), h = load(q.rise + i);
    Vec<T> height = 0, total = 0, size = load(strip.size + i);
    auto& scores = *scores_;
    for (int j = 0, count = k.count; j < count; ++j) {
      const Vec<T> weight = weight_of(load(scores.logits[j] + i), largest);
      store(scores.logits[j] + i, weight);
      height = multiply_add(weight, keys_.values.height[j], height);
      total += weight;
      if constexpr (kIsSingle<T>) {
        Vec<T> terms = T(0.5) * scores.slope(j, i) * multiply_add(g, k.rise[j], h);
        if constexpr (kIsDistance) terms += scores.score(j, i);
        size = larger(select(weight > 0, terms, Vec<T>(0)), size);
      }
    }
    store(height_sum, height);
    store(total_sum, total);
    store(strip.size + i, size);
  }

  // Returns the size of a row's logits' terms, as a fraction of its limit.
  HYPERBOLIC_INLINE double logit_size(const Strip& strip, int i) const {
    const double size = p_.scale(strip.queries.list.item) * strip.size[i];
    const double root = square_root(double(clamp(p_.width(), 16, kTile)));
    return size * root / (Limits::kLogitSize * p_.slack);
  }

  // A NaN fails these tests. So does a row with no weight, whose logits may have overflowed.
  InFloat64 passes_in_float64(const Strip& strip, int i, const RowResult& result) const {
    const double size = logit_size(strip, i);
    const double cancellation = result.cancellation / (Limits::kCancellation * p_.slack);
    const bool suits_backward = kIsSingle<T> && size <= Limits::kLogitSizesInBackward &&
                                cancellation <= Limits::kCancellationsInBackward &&
                                ::fabs(result.largest_logit) <= Limits::kLargestLogit * p_.slack;
    if (!suits_backward) return InFloat64::kBothPasses;
    return size <= 1 && cancellation <= 1 ? InFloat64::kNeither : InFloat64::kForwardPass;
  }

  const Attention& p_;
  Strip strips_[kMostStrips];
  Keys<T> keys_;
  ScoreTile<T, kIsDistance>* scores_;
  T* tile_space_;      // a tile's part of S
  double* midpoints_;  // one strip's, as [query][coordinate]
};

}  // namespace
}  // namespace hyperbolic::attention
