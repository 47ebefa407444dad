// Segments one after another in a matrix, each paired with itself and taken in a given order.
// padded.h says what each member is for.
#pragma once

#include "problems.h"

namespace hyperbolic {

struct Packed {
  int64_t index, start, count, room;
  bool is_sound;
  const int64_t* order;

  HYPERBOLIC_INLINE Packed(const PairProblem& p, int64_t segment)
      : index(segment),
        start(clamp(p.offsets[segment], 0, p.x.size[1])),
        count(clamp(p.offsets[segment + 1], start, p.x.size[1]) - start),
        room(count),
        is_sound(start == p.offsets[segment] && start + count == p.offsets[segment + 1]),
        order(p.order + start) {}

  HYPERBOLIC_INLINE int64_t first_position(const Array&) const { return start; }

  template <class T>
  HYPERBOLIC_INLINE T* point(const Array& array, int64_t i) const {
    return array.at<T>(0, clamp(order[i], start, start + count - 1));
  }

  HYPERBOLIC_INLINE bool has_point(int64_t i) const {
    return order[i] >= start && order[i] < start + count;
  }

  static const char* fault(const PairProblem& p) {
    if (p.offsets[0] != 0 || p.offsets[p.segments] != p.x.size[1])
      return "the trees do not cover x";
    for (int64_t index = 0; index < p.segments; ++index) {
      if (p.offsets[index] > p.offsets[index + 1]) return "the trees' offsets are not sorted";
    }
    for (int64_t index = 0; index < p.segments; ++index) {
      const Packed segment(p, index);
      for (int64_t i = 0; i < segment.count; ++i) {
        if (!segment.has_point(i)) return "a word is outside its tree";
      }
    }
    return nullptr;
  }

  // A segment's first slot depends only on its own offset, so the grid needs no sum over the
  // segments. The price is at most one idle slot between two of them.
  static HYPERBOLIC_INLINE int64_t slot_count(const PairProblem& p, int run) {
    return (p.x.size[1] - 1) / run + p.segments;
  }

  static HYPERBOLIC_INLINE int64_t first_slot(const PairProblem& p, int64_t segment, int run) {
    return clamp(p.offsets[segment], 0, p.x.size[1]) / run + segment;
  }

  static HYPERBOLIC_INLINE int64_t segment_of(const PairProblem& p, int64_t slot, int run) {
    int64_t first = 0;
    for (int64_t last = p.segments - 1; first < last;) {
      const int64_t middle = (first + last + 1) / 2;
      if (first_slot(p, middle, run) <= slot)
        first = middle;
      else
        last = middle - 1;
    }
    return first;
  }
};

}  // namespace hyperbolic
