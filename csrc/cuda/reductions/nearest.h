// Keeps each row's k nearest columns in its heap. Every thread holds its pairs against the row's
// reach, and the row's own thread offers the few that pass.
#pragma once

#include "cuda/tiles.h"
#include "formulas/pairs.h"
#include "reductions/reduction.h"

namespace hyperbolic::cuda {

template <class T, class Shape>
class Nearest : public Reduction {
  static constexpr int kRows = Shape::kRows, kPairs = kRows * Shape::kColumns;

 public:
  struct Memory {
    T reach[kRows];
    alignas(16) T keys[kPairs];        // of the pairs that passed, row after row
    unsigned has_passed[kPairs / 32];  // a bit for each
  };

  __device__ __forceinline__ Nearest(const PairProblem& p, Memory& memory)
      : p_(p), memory_(memory) {}

  __device__ __forceinline__ void start(const Rows& rows) {
    if (threadIdx.x < kPairs / 32) memory_.has_passed[threadIdx.x] = 0;
    if (int(threadIdx.x) >= rows.count) return;
    heap_ = p_.heap<Entry>(rows.segment, rows.first + threadIdx.x, rows.share);
    memory_.reach[threadIdx.x] = INFINITY;
#pragma unroll 1
    for (int64_t at = 0; at < p_.k; ++at) heap_[at] = {T(INFINITY), 0};
  }

  __device__ __forceinline__ Term<T> add(const FastVisit<T>& visit, Nothing) const {
    if (visit.is_fast && visit.t <= memory_.reach[visit.i])
      pass(visit.i, visit.j, root_of(visit.t));
    return {};
  }

  __device__ __forceinline__ Term<double> add(const ExactVisit& visit, Nothing) const {
    pass(visit.i, visit.j, T(visit.root_t));
    return {};
  }

  __device__ __forceinline__ void merge(const Tile& tile) const {
    if constexpr (kRows == 1) thin_out();
    if (!heap_) return;
    const int first = threadIdx.x * Shape::kColumns;
#pragma unroll 1
    for (int j = 0; j < tile.columns; j += 32) {
      unsigned& word = memory_.has_passed[(first + j) / 32];
#pragma unroll 1
      for (unsigned left = word; left; left &= left - 1) {
        const int column = j + __ffs(left) - 1;
        offer(heap_, p_.k, memory_.keys[first + column], tile.first_column + column);
        memory_.reach[threadIdx.x] = reach(heap_->key);
      }
      word = 0;
    }
  }

  __device__ __forceinline__ void finish(const Rows&) const {
#pragma unroll 1
    for (int64_t at = 0; heap_ && at < p_.k; ++at) {
      const Neighbour wide{heap_[at].key, double(heap_[at].index)};
      memcpy(heap_ + at, &wide, sizeof wide);
    }
  }

 private:
  // In place of a `Neighbour` until `finish`, so that the sweep compares no doubles.
  using Entry = Ranked<T, int64_t>;

  __device__ __forceinline__ void pass(int i, int j, T key) const {
    const unsigned at = i * Shape::kColumns + j;
    memory_.keys[at] = key;
    atomicOr(&memory_.has_passed[at / 32], 1u << at % 32);
  }

  // A lone row has one thread to offer its pairs, and at first they all pass. So each thread drops
  // its own if k others in the tile are nearer.
  __device__ __forceinline__ void thin_out() const {
    unsigned& word = memory_.has_passed[threadIdx.x / 32];
    const bool has_passed = word >> threadIdx.x % 32 & 1;
    if (!has_passed) memory_.keys[threadIdx.x] = INFINITY;
    __syncthreads();
    int nearer = 0;
    if (has_passed) {
      const T own = memory_.keys[threadIdx.x];
#pragma unroll
      for (int j = 0; j < kPairs; ++j) nearer += memory_.keys[j] < own;
    }
    const unsigned kept = __ballot_sync(~0u, has_passed && nearer < p_.k);
    if (threadIdx.x % 32 == 0) word = kept;
    __syncthreads();
  }

  const PairProblem& p_;
  Memory& memory_;
  Entry* heap_ = nullptr;  // of this thread's row
};

}  // namespace hyperbolic::cuda
