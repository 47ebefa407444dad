// Turns the mask and the causal rule into a tile's bias, which is -inf for a hidden pair.
#pragma once

#include "cpu/attention/points.h"

namespace hyperbolic::attention {
namespace {

// Returns the logit with its bias. A hidden pair's is -inf, even if it was NaN.
template <class T>
HYPERBOLIC_INLINE Vec<T> with_bias(Vec<T> logit, Vec<T> bias) {
  return select(bias == -INFINITY, bias, logit + bias);
}

// Writes the mask's bias for one row and some keys, and then -inf up to kTile.
template <class T>
void read_mask(const Attention& p, int64_t item, int64_t row, Span keys, T* __restrict to) {
  with_type(p.mask.dtype, [&](auto zero) {
    using S = decltype(zero);
    if constexpr (!std::is_integral_v<S> || std::is_same_v<S, uint8_t>) {
      const S* const from = p.mask.at<S>(p.mask_item(item), row, keys.start);
      const auto bias = [](S value) {
        if constexpr (std::is_integral_v<S>) return value ? T(0) : T(-INFINITY);
        const T given = value;
        return kIsSingle<T> && given < T(AttentionLimits::kHidingBias) ? T(-INFINITY) : given;
      };
      const int64_t step = p.mask.stride[2];
      if (step == 1 && keys.count == kTile) {  // The compiler vectorises this loop.
        for (int j = 0; j < kTile; ++j) to[j] = bias(from[j]);
      } else {
        for (int j = 0; j < kTile; ++j) to[j] = j < keys.count ? bias(from[j * step]) : -INFINITY;
      }
    }
  });
}

template <class T>
class BiasTile {
 public:
  // Reads the bias of up to kTile rows. It returns false if they see none of these keys.
  bool read(const Attention& p, RowList list, Span keys) {
    if (p.keys_for(list.rows[list.count - 1]) <= keys.start) return false;
    const int lanes = round_up(list.count, kLanes<T>);
    is_zero_ = true;
    if (p.mask.given && !read_from_mask(p, list, keys)) return false;
    if (p.keys_for(list.rows[0]) >= keys.start + keys.count) return true;

    alignas(kScratchAlignment) T seen[kTile] = {};
    for (int i = 0; i < list.count; ++i)
      seen[i] = clamp(p.keys_for(list.rows[i]) - keys.start, 0, kTile);
    for (int j = 0; j < keys.count; ++j) {
      for (int i = 0; i < lanes; i += kLanes<T>) {
        const Vec<T> bias = is_zero_ ? Vec<T>(0) : load(by_key_[j] + i);
        store(by_key_[j] + i, select(load(seen + i) > j, bias, Vec<T>(-INFINITY)));
      }
    }
    is_zero_ = false;
    return true;
  }

  void add_to(T (*logits)[kTile], int keys, int lanes) const {
    for (int j = 0; j < keys && !is_zero_; ++j) {
      for (int i = 0; i < lanes; i += kLanes<T>)
        store(logits[j] + i, with_bias(load(logits[j] + i), load(by_key_[j] + i)));
    }
  }

 private:
  bool read_from_mask(const Attention& p, RowList list, Span keys) {
    const int lanes = round_up(list.count, kLanes<T>);
    const int distinct = p.mask.stride[1] == 0 ? 1 : list.count;
    uint64_t seen = 0, biased = 0;
    for (int i = 0; i < distinct; ++i) {
      read_mask(p, list.item, list.rows[i], keys, by_row_[i]);
      for (int j = 0; j < kTile; j += kLanes<T>) {
        const Vec<T> bias = load(by_row_[i] + j);
        seen |= (!(bias == -INFINITY)).lanes();
        biased |= (!(bias == 0)).lanes();
      }
    }
    is_zero_ = !biased;
    if (seen && biased) {
      for (int i = distinct; i < lanes; ++i) memcpy(by_row_[i], by_row_[0], sizeof by_row_[0]);
      transpose(by_row_[0], kTile, lanes, keys.count, by_key_[0], kTile);
    }
    return seen;
  }

  alignas(kScratchAlignment) T by_row_[kTile][kTile], by_key_[kTile][kTile];
  bool is_zero_;
};

}  // namespace
}  // namespace hyperbolic::attention
