// The kernel "nearest_heaps", which finds the k nearest columns of each row.
//
// It takes x (B, N, D), y (B, M, D), c, geometry, k and heaps. For each row and split it keeps the
// k nearest columns so far in a binary max-heap, whose first entry is the farthest of them. The key
// of an entry is the root of t (see glossary.h), which rises with the distance and needs no
// logarithm. Unlike t it cannot underflow, and it is taken only for the few pairs that may enter
// the heap.
#pragma once

#include <float.h>

#include "layouts/padded.h"
#include "reductions/reduction.h"

namespace hyperbolic {

// An entry of a heap. Of two with the same key, the lower index is the nearer.
template <class Key, class Index>
struct Ranked {
  Key key;
  Index index;

  HYPERBOLIC_INLINE bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
};

// Python sees an entry as two doubles, so that one tensor holds both. An empty one is infinite.
using Neighbour = Ranked<double, double>;

// Returns a bound on t. No pair beyond it can displace the entry with this key, however its root is
// rounded.
template <class T>
HYPERBOLIC_INLINE T t_bound(T key) {
  return key * key * T(1 + 0x1p-20);
}

// Puts a column in the place of the heap's farthest entry, if it is nearer than that. A NaN ranks
// after every number, but before an empty entry.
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

struct Nearest : ReductionBase {
  static constexpr bool kIgnoresOrder = true;
  int64_t k;
  Array heaps;  // (B, N, 2 k splits) in float64; the caller merges the splits

  void read(Arguments& arguments, const PairProblem& p) {
    k = int64_t(arguments.number("k"));
    heaps = arguments.dense("heaps", {p.segments, p.x.size[1], kAny}, Dtype::kFloat64);
    require(k > 0 && k <= heaps.size[2] / 2 && heaps.size[2] % (2 * k) == 0, "k", "does not fit");
  }

  Splits splits() const { return {heaps.size[2] / (2 * k), 0}; }
  static HYPERBOLIC_INLINE Needs needs(const PairProblem&) { return Needs::kT; }

  template <class Entry>
  HYPERBOLIC_INLINE Entry* heap(int64_t segment, int64_t row, int64_t split) const {
    static_assert(sizeof(Entry) == sizeof(Neighbour));
    return reinterpret_cast<Entry*>(heaps.at<double>(segment, row)) + split * k;
  }
};

struct NearestHeaps : PairOp<Padded, NoTarget, Nearest> {
  explicit NearestHeaps(Arguments& arguments) : PairOp(arguments, PairedWith::kY) {}
};

}  // namespace hyperbolic
