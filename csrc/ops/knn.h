// The two kernels of `knn`. Between them, "indexed_dist" measures the candidates in float64.
//
// "nearest_candidates" takes x (B, N, D), y (B, M, D), c, geometry, k, keys and candidates. For
// each row and split it keeps the k nearest columns so far in a binary max-heap, whose first entry
// is the farthest of them. The key of an entry is the root of t (see glossary.h), which rises with
// the distance and needs no logarithm. Unlike t it cannot underflow, and it is taken only for the
// few pairs that may enter the heap.
//
// "nearest_first" writes the k nearest of each row's candidates, in order.
#pragma once

#include <float.h>

#include "layouts/padded.h"
#include "reductions/reduction.h"

namespace hyperbolic {

// Of two columns with the same key, the earlier is the nearer.
template <class Key>
struct Ranked {
  Key key;
  int64_t column;

  HYPERBOLIC_INLINE bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && column < other.column);
  }
};

// Returns a bound on t. No pair beyond it can displace the entry with this key, however its root is
// rounded.
template <class T>
HYPERBOLIC_INLINE T t_bound(T key) {
  return key * key * T(1 + 0x1p-20);
}

template <class Key>
struct Heap {
  Key* keys;
  int64_t* columns;

  HYPERBOLIC_INLINE Ranked<Key> at(int64_t slot) const { return {keys[slot], columns[slot]}; }
  HYPERBOLIC_INLINE void put(int64_t slot, Ranked<Key> entry) const {
    keys[slot] = entry.key, columns[slot] = entry.column;
  }

  // An empty slot has an infinite key, and a column beyond the last.
  HYPERBOLIC_INLINE void clear(int64_t slot) const { put(slot, {Key(INFINITY), INT64_MAX}); }

  // Puts a column in the place of the farthest of the k entries, if it is nearer than that. A NaN
  // ranks after every number, but before an empty slot.
  template <class T>
  HYPERBOLIC_INLINE void offer(int64_t k, T key, int64_t column) const {
    constexpr T kLargest = kIsSingle<T> ? FLT_MAX : DBL_MAX;
    const Ranked<Key> offered{key < kLargest ? key : kLargest, column};
    if (!(offered < at(0))) return;
    int64_t slot = 0;
    for (int64_t child = 1; child < k; slot = child, child = 2 * slot + 1) {
      if (child + 1 < k && at(child) < at(child + 1)) ++child;
      if (!(offered < at(child))) break;
      put(slot, at(child));
    }
    put(slot, offered);
  }
};

struct Nearest : ReductionBase {
  static constexpr bool kIgnoresOrder = true;
  int64_t k;
  Array keys;        // (B, N, splits k) in float64: scratch memory for the heaps
  Array candidates;  // the same shape in int64: the heaps' columns

  void read(Arguments& arguments, const PairProblem& p) {
    k = int64_t(arguments.number("k"));
    keys = arguments.dense("keys", {p.segments, p.x.size[1], kAny}, Dtype::kFloat64);
    const int64_t slots = keys.size[2];
    candidates = arguments.dense("candidates", {p.segments, p.x.size[1], slots}, Dtype::kInt64);
    require(k > 0 && k <= slots && slots % k == 0, "k", "does not fit");
  }

  Splits splits() const { return {keys.size[2] / k, 0}; }
  static HYPERBOLIC_INLINE Needs needs(const PairProblem&) { return Needs::kT; }

  template <class Key>
  HYPERBOLIC_INLINE Heap<Key> heap(int64_t segment, int64_t row, int64_t split) const {
    return {reinterpret_cast<Key*>(keys.at<double>(segment, row) + split * k),
            candidates.at<int64_t>(segment, row) + split * k};
  }
};

struct NearestCandidates : PairOp<Padded, NoTarget, Nearest> {
  explicit NearestCandidates(Arguments& arguments) : PairOp(arguments, PairedWith::kY) {}
};

// No column may occur twice in a row, unless it is beyond the last.
struct NearestFirst {
  Array x;           // (1, R, C) in float64: the distance of each candidate
  Array candidates;  // (1, R, C) in int64: their columns
  Array distances;   // (1, R, k) in float32 or float64
  Array indices;     // (1, R, k) in int64

  explicit NearestFirst(Arguments& arguments) {
    x = arguments.dense("x", {1, kAny, kAny}, Dtype::kFloat64);
    candidates = arguments.dense("candidates", {1, rows(), count()}, Dtype::kInt64);
    distances = arguments.points("distances", {1, rows(), kAny});
    indices = arguments.dense("indices", {1, rows(), k()}, Dtype::kInt64);
    require(k() > 0 && k() <= count(), "distances", "has the wrong shape");
  }

  HYPERBOLIC_INLINE int64_t rows() const { return x.size[1]; }
  HYPERBOLIC_INLINE int64_t count() const { return x.size[2]; }
  HYPERBOLIC_INLINE int64_t k() const { return distances.size[2]; }

  // A NaN ranks as infinity does. An empty slot has a NaN, and its column puts it last of all.
  HYPERBOLIC_INLINE Ranked<double> candidate(int64_t row, int64_t slot) const {
    return {minimum(x.at<double>(0, row)[slot], INFINITY), candidates.at<int64_t>(0, row)[slot]};
  }

  // Makes the candidate in this slot the row's neighbour of this rank, counted from 0.
  HYPERBOLIC_INLINE void write(int64_t row, int64_t slot, int64_t rank) const {
    const double distance = x.at<double>(0, row)[slot];
    indices.at<int64_t>(0, row)[rank] = candidates.at<int64_t>(0, row)[slot];
    if (distances.dtype == Dtype::kFloat32)
      distances.at<float>(0, row)[rank] = float(distance);
    else
      distances.at<double>(0, row)[rank] = distance;
  }
};

}  // namespace hyperbolic
