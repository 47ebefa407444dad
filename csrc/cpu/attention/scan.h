// Attention for a single query, as in decoding, where a tile would leave most lanes empty.
//
// The keys and the values are read once, where they lie. Memory sets the pace, so all the
// arithmetic can be in float64, and no row has to be taken again.
#pragma once

#include "cpu/attention/midpoint.h"
#include "cpu/attention/scores.h"

namespace hyperbolic::attention {
namespace {

class Scan {
 public:
  Scan(const Attention& p, Arena& arena) : p_(p) {
    query_.allocate(arena, p.width());
    space_ = arena.take<double>(scratch_width(p.value_width()));
    spare_ = arena.take<float>(scratch_width(p.width() + p.value_width()));
  }

  void run(int64_t item, int64_t row) {
    item_ = item, group_ = item / p_.group_size(), c_ = p_.c(item);
    query_.read(p_.x, item, 1, c_, [&](int) { return row; });
    memset(space_, 0, scratch_width(p_.value_width()) * sizeof(double));
    const double rate = query_.poison[0] - p_.scale(item);
    const Span seen{0, p_.keys_for(row)};
    for (int64_t start = 0; start < seen.count; start += kTile) {
      const Span keys = seen.tile_at(start);
      alignas(kScratchAlignment) double logits[kTile];  // They start as the bias.
      for (int j = 0; j < kTile; ++j) logits[j] = j < keys.count ? 0 : -INFINITY;
      if (p_.mask.given) read_mask(p_, item, row, keys, logits);
      double largest = largest_;
      for (int j = 0; j < keys.count; j += kStep) {
        if (!(!(load(logits + j) == -INFINITY)).lanes()) continue;
        const Doubles score = scores(start + j, smaller<int>(keys.count - j, kStep));
        store(logits + j, with_bias(rate * score, load(logits + j)));
        for (int at = j; at < j + kStep; ++at)
          largest = logits[at] > largest ? logits[at] : largest;
      }
      if (largest > largest_) rescale(largest);
      for (int j = 0; j < keys.count; j += kStep) add_values(start + j, logits + j);
    }
    const RowResult result(space_, p_.value_width(), sum_lanes(height_), sum_lanes(total_),
                           largest_, c_);
    result.write(p_, item, row, InFloat64::kBothPasses);
  }

 private:
  using Doubles = Vec<double>;
  static constexpr int kStep = kLanes<double>;

  // Returns the scores of `count` keys from `first` on, or NaN for a key that is out of range.
  Doubles scores(int64_t first, int count) const {
    const double* const q = query_[0];
    const int64_t width = p_.width();
    Doubles dots[kStep] = {}, squares[kStep] = {};
    for (int lane = 0; lane < count; ++lane) {
      with_point(p_.k, group_, first + lane, spare_, [&](const auto* key) {
        Doubles dot = 0, square = 0;
        for_each_vector<double>(width, [&](int64_t at, auto lanes) {
          const Doubles values = load_as<double>(key + at, lanes);
          dot += values * load(q + at);
          square += values * values;
        });
        dots[lane] = dot, squares[lane] = square;
      });
    }
    const Doubles norm2 = sum_each(squares);
    const Lift lift(norm2, c_);
    const Doubles size = query_.rise[0] + query_.height[0] * lift.rise;
    Doubles t = 0.5 * (size - sum_each(dots)) + poison(norm2);
    for (uint64_t close = CloseTest<double>(p_, item_)(2 * t, size); close; close &= close - 1) {
      const int lane = __builtin_ctzll(close);
      t.raw[lane] = with_point(p_.k, group_, first + lane, spare_, [&](const auto* key) {
        return close_t(q, key, width, c_, query_.height[0] + lift.height.raw[lane]);
      });
    }
    if (!p_.is_distance) return 4 * t;
    return Distance<Doubles>(t, Curvature<Doubles>(Curvature<double>(c_))).d;
  }

  HYPERBOLIC_INLINE Doubles poison(Doubles norm2) const {
    constexpr double kMost = AttentionLimits::kMostNorm2InFloat64;
    return select(norm2 <= kMost && c_ * norm2 <= kMost, Doubles(0), Doubles(NAN));
  }

  void rescale(double largest) {
    const Doubles decay = weight_of<double>(largest_, largest);
    for (int64_t at = 0; at < p_.value_width(); at += kStep)
      store(space_ + at, load(space_ + at) * decay);
    height_ = height_ * decay, total_ = total_ * decay, largest_ = largest;
  }

  // Adds one vector's worth of values, from `first` on. A hidden one is not read.
  void add_values(int64_t first, const double* logits) {
    const Doubles weights = weight_of<double>(load(logits), largest_);
    const int64_t width = p_.value_width();
    double* const space = space_;
    Doubles squares[kStep] = {};
    for (int lane = 0; lane < kStep; ++lane) {
      if (logits[lane] == -INFINITY) continue;
      with_point(p_.v, group_, first + lane, spare_, [&](const auto* value) {
        const Doubles weight = weights.raw[lane];
        Doubles square = 0;
        for_each_vector<double>(width, [&](int64_t at, auto lanes) {
          const Doubles values = load_as<double>(value + at, lanes);
          store(space + at, multiply_add(weight, values, load(space + at)));
          square += values * values;
        });
        squares[lane] = square;
      });
    }
    const Doubles norm2 = sum_each(squares);
    height_ += weights * Lift(norm2, c_).height + poison(norm2);
    total_ += weights;
  }

  const Attention& p_;
  PointTile<double> query_;
  double* space_;
  float* spare_;
  int64_t item_, group_;
  double c_, largest_ = kLowest<double>;
  Doubles height_ = 0, total_ = 0;  // Their lanes add up to T, and to the weights' total.
};

}  // namespace
}  // namespace hyperbolic::attention
