// Keeps each row's k nearest columns in its heap.
#pragma once

#include "cpu/tile.h"
#include "reductions/reduction.h"

namespace hyperbolic {
namespace {

template <class T>
class Nearest : public Reduction {
 public:
  struct Memory {
    T values[kTile * kTile];  // t, or its root for an exact pair
    uint64_t exact[kTile];    // the columns of each row's exact pairs
  };

  Nearest(const PairProblem& p, Memory& memory) : p_(p), memory_(memory) {}

  static Needs needs(const PairProblem&) { return Needs::kT; }

  void start(const PairJob& job) {
    share_ = job.replica;
    memset(memory_.exact, 0, sizeof memory_.exact);
  }

  HYPERBOLIC_INLINE Term<Vec<T>> add(const FastVisit<Vec<T>>& visit, Nothing) const {
    store(memory_.values + visit.i * kTile + visit.j, select(visit.is_fast, visit.t, NAN));
    return {};
  }

  Term<double> add(const ExactVisit& visit, Nothing) const {
    memory_.values[visit.i * kTile + visit.j] = visit.root_t;
    memory_.exact[visit.i] |= uint64_t{1} << visit.j;
    return {};
  }

  void merge(const Tile& tile) const {
    for (int i = 0; i < tile.rows.count; ++i) {
      Neighbour* heap = p_.heap<Neighbour>(tile.segment, tile.rows.start + i, share_);
      const T* row = memory_.values + i * kTile;
      const Vec<T> most = reach<T>(heap->key);
      const uint64_t exact = memory_.exact[i];
      uint64_t left = exact;
      for (int j = 0; j < tile.columns.count; j += kLanes<T>) {
        left |= (load(row + j) <= most).lanes() << j;
      }
      for (; left; left &= left - 1) {
        const int j = __builtin_ctzll(left);
        const T key = exact >> j & 1 ? row[j] : hyperbolic::square_root(row[j]);
        offer(heap, p_.k, key, tile.columns.start + j);
      }
      memory_.exact[i] = 0;
    }
  }

 private:
  const PairProblem& p_;
  Memory& memory_;
  int share_ = 0;
};

}  // namespace
}  // namespace hyperbolic
