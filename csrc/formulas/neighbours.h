// The k nearest points so far, as a heap with the farthest on top.
#pragma once

#include <float.h>

#include "formulas/real.h"

namespace hyperbolic {

// Two doubles, so that one tensor holds both. An empty place has infinity in each.
struct Neighbour {
  double distance, index;

  HYPERBOLIC_INLINE bool operator<(const Neighbour& other) const {
    return distance < other.distance || (distance == other.distance && index < other.index);
  }
};

// NaN ranks after every distance, and before an empty place.
template <class T>
HYPERBOLIC_INLINE void offer(Neighbour* heap, int64_t k, T distance, int64_t index) {
  constexpr T kLargest = kIsSingle<T> ? FLT_MAX : DBL_MAX;
  const Neighbour offered{distance < kLargest ? distance : kLargest, double(index)};
  if (!(offered < heap[0])) return;
  int64_t at = 0;
  for (int64_t child = 1; child < k; at = child, child = 2 * at + 1) {
    if (child + 1 < k && heap[child] < heap[child + 1]) ++child;
    if (!(offered < heap[child])) break;
    heap[at] = heap[child];
  }
  heap[at] = offered;
}

}  // namespace hyperbolic
