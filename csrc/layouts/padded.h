// Segments as the items of a batch, each filled up to its length.
//
// A layout is one segment's view of the arrays. On a GPU the host cannot check lengths or indices
// without waiting, so each is clamped, and one that was out of range makes the results NaN.
#pragma once

#include "problems.h"

namespace hyperbolic {

struct Padded {
  int64_t index;
  int64_t count;  // of its points in x
  int64_t room;   // those and the padding, whose gradient is 0
  bool is_sound;

  HYPERBOLIC_INLINE Padded(const PairProblem& p, int64_t segment)
      : index(segment),
        count(p.lengths ? clamp(p.lengths[segment], 0, p.x.size[1]) : p.x.size[1]),
        room(p.x.size[1]),
        is_sound(!p.lengths || count == p.lengths[segment]) {}

  // Where its first point comes when all of `array`'s are numbered, segment after segment.
  HYPERBOLIC_INLINE int64_t first_position(const Array& array) const {
    return index * array.size[1];
  }

  // `array` is x, y or a gradient.
  template <class T>
  HYPERBOLIC_INLINE T* point(const Array& array, int64_t i) const {
    return array.at<T>(index, i);
  }

  HYPERBOLIC_INLINE bool has_point(int64_t) const { return true; }

  // What is wrong with the segments, if anything. For lengths that the host can read.
  static const char* fault(const PairProblem& p) {
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      if (!Padded(p, segment).is_sound) return "a length is out of range";
    }
    return nullptr;
  }

  // On a GPU each run of `run` points in x has a slot, in the order of the segments.
  static HYPERBOLIC_INLINE int64_t slot_count(const PairProblem& p, int run) {
    return first_slot(p, p.segments, run);
  }

  static HYPERBOLIC_INLINE int64_t first_slot(const PairProblem& p, int64_t segment, int run) {
    return divide_up(p.x.size[1], run) * segment;
  }

  static HYPERBOLIC_INLINE int64_t segment_of(const PairProblem& p, int64_t slot, int run) {
    return uint32_t(slot) / uint32_t(divide_up(p.x.size[1], run));  // A grid fits in 32 bits.
  }
};

}  // namespace hyperbolic
