// The padded layout: each segment is an item of a batch, and may end in padding.
//
// A layout says where each segment's points are stored. This file also explains the members that
// every layout has. On a GPU, the host cannot check lengths or indices without waiting for the
// device. So each is clamped to its range, and one that was out of range makes the results NaN.
#pragma once

#include "pair_op.h"

namespace hyperbolic {

struct Padded {
  const int64_t* lengths = nullptr;  // (segments); an op that allows padding reads this itself

  // Reads the layout's arguments, and returns the number of segments.
  int64_t read(Arguments&, const Array& x) { return x.size[0]; }

  // One segment's view of the arrays.
  struct Segment {
    int64_t index;
    int64_t count;         // the number of its points in x
    int64_t padded_count;  // the same with the padding, whose gradient is 0
    bool is_valid;

    HYPERBOLIC_INLINE Segment(const PairProblem& p, const Padded& layout, int64_t index)
        : index(index),
          count(layout.lengths ? clamp(layout.lengths[index], 0, p.x.size[1]) : p.x.size[1]),
          padded_count(p.x.size[1]),
          is_valid(!layout.lengths || count == layout.lengths[index]) {}

    // Positions number all the points of an array, segment after segment. This returns the position
    // of the segment's first point.
    HYPERBOLIC_INLINE int64_t first_position(const Array& array) const {
      return index * array.size[1];
    }

    // Returns the coordinates of point i in `array`, which is x, y or a gradient.
    template <class T>
    HYPERBOLIC_INLINE T* point(const Array& array, int64_t i) const {
      return array.at<T>(index, i);
    }

    // Returns whether the index that leads to point i was in range.
    HYPERBOLIC_INLINE bool has_point(int64_t) const { return true; }
  };

  // Throws if a segment is not valid. Only the CPU calls this, since it reads the lengths.
  void check(const PairProblem& p) const {
    for (int64_t index = 0; index < p.segments; ++index) {
      require(Segment(p, *this, index).is_valid, "a length", "is out of range");
    }
  }

  // On a GPU, each segment's rows are cut into slots of up to `slot_rows` rows, and a block takes
  // one slot. The slots are numbered in the order of the segments.
  HYPERBOLIC_INLINE int64_t slot_count(const PairProblem& p, int slot_rows) const {
    return first_slot(p, p.segments, slot_rows);
  }

  HYPERBOLIC_INLINE int64_t first_slot(const PairProblem& p, int64_t segment, int slot_rows) const {
    return divide_up(p.x.size[1], slot_rows) * segment;
  }

  // The size of a grid fits in 32 bits, where a division is far cheaper.
  HYPERBOLIC_INLINE int64_t segment_of(const PairProblem& p, int64_t slot, int slot_rows) const {
    return uint32_t(slot) / uint32_t(divide_up(p.x.size[1], slot_rows));
  }
};

}  // namespace hyperbolic
