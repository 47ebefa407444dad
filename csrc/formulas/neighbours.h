// The k nearest points so far, as a heap with the farthest on top.
//
// They are ranked by the root of t, which rises with the distance and needs no logarithm. Unlike t
// it cannot underflow, and it is taken only for the few pairs whose t is within `reach`.
#pragma once

#include <float.h>

#include "formulas/real.h"

namespace hyperbolic {

template <class Key, class Index>
struct Ranked {
  Key key;
  Index index;

  HYPERBOLIC_INLINE bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

// As Python sees it: two doubles, so that one tensor holds both. An empty place has infinities.
using Neighbour = Ranked<double, double>;

// No pair with a larger t can displace the neighbour with this key, however its root is rounded.
template <class T>
HYPERBOLIC_INLINE T reach(T key) {
  return key * key * T(1 + 0x1p-20);
}

// NaN ranks after every number, and before an empty place.
template <class T, class Key, class Index>
HYPERBOLIC_INLINE void offer(Ranked<Key, Index>* heap, int64_t k, T key, int64_t index) {
  constexpr T kLargest = kIsSingle<T> ? FLT_MAX : DBL_MAX;
  const Ranked<Key, Index> offered{key < kLargest ? key : kLargest, Index(index)};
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
