// The packed layout: the segments follow one another in one matrix, without padding. Each is paired
// with itself, and its points are taken in a given order. padded.h says what each member is for.
#pragma once

#include "pair_op.h"

namespace hyperbolic {

struct Packed {
  const int64_t* offsets;  // (segments + 1): the position at which each segment starts
  const int64_t* order;    // (points): the row of x that is taken at each position

  int64_t read(Arguments& arguments, const Array& x) {
    const int64_t segments = arguments.strided("offsets", {1, 1, kAny}).size[2] - 1;
    require(x.size[0] == 1, "x", "must be a matrix");
    require(segments >= (x.size[1] > 0 ? 1 : 0), "the trees", "do not cover x");
    offsets = arguments.vector<const int64_t>("offsets", segments + 1);
    order = arguments.vector<const int64_t>("order", x.size[1]);
    return segments;
  }

  struct Segment {
    int64_t index, start, count, padded_count;
    bool is_valid;
    const int64_t* order;

    HYPERBOLIC_INLINE Segment(const PairProblem& p, const Packed& layout, int64_t index)
        : index(index),
          start(clamp(layout.offsets[index], 0, p.x.size[1])),
          count(clamp(layout.offsets[index + 1], start, p.x.size[1]) - start),
          padded_count(count),
          is_valid(start == layout.offsets[index] && start + count == layout.offsets[index + 1]),
          order(layout.order + start) {}

    HYPERBOLIC_INLINE int64_t first_position(const Array&) const { return start; }

    template <class T>
    HYPERBOLIC_INLINE T* point(const Array& array, int64_t i) const {
      return array.at<T>(0, clamp(order[i], start, start + count - 1));
    }

    HYPERBOLIC_INLINE bool has_point(int64_t i) const {
      return order[i] >= start && order[i] < start + count;
    }
  };

  void check(const PairProblem& p) const {
    require(offsets[0] == 0 && offsets[p.segments] == p.x.size[1], "the trees", "do not cover x");
    for (int64_t index = 0; index < p.segments; ++index) {
      const Segment segment(p, *this, index);
      require(segment.is_valid, "the trees' offsets", "are not sorted");
      for (int64_t i = 0; i < segment.count; ++i) {
        require(segment.has_point(i), "a word", "is outside its tree");
      }
    }
  }

  // A segment's first slot depends on its offset alone, so the grid needs no prefix sum over the
  // segments. The price is at most one idle slot between two segments.
  HYPERBOLIC_INLINE int64_t slot_count(const PairProblem& p, int slot_rows) const {
    return (p.x.size[1] - 1) / slot_rows + p.segments;
  }

  HYPERBOLIC_INLINE int64_t first_slot(const PairProblem& p, int64_t segment, int slot_rows) const {
    return clamp(offsets[segment], 0, p.x.size[1]) / slot_rows + segment;
  }

  // Finds the last segment that starts at or before the slot, by binary search.
  HYPERBOLIC_INLINE int64_t segment_of(const PairProblem& p, int64_t slot, int slot_rows) const {
    int64_t first = 0;
    for (int64_t last = p.segments - 1; first < last;) {
      const int64_t middle = (first + last + 1) / 2;
      if (first_slot(p, middle, slot_rows) <= slot)
        first = middle;
      else
        last = middle - 1;
    }
    return first;
  }
};

}  // namespace hyperbolic
