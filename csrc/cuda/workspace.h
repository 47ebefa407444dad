// The scratch memory through which the steps of a pairwise op reach each other.
#pragma once

#include "cuda/memory.h"

namespace hyperbolic::cuda {

// What the geometry's `before` found, in T.
template <class T>
struct Point {
  double norm2;  // of x
  T stretch, a;  // both 0 if it is not fast
  T floor;       // a pair is fast only if its squared gap reaches the sum of its floors
};

struct Sums {
  double loss, grad_c;
};

// Points are in the order of the layout's positions. What is not wanted is null.
template <class T>
struct Workspace {
  int shares;         // blocks for each slot of rows, which share its columns
  bool is_alone;      // whether the pair kernel also takes the steps before and after it
  bool adds_grad_c;   // to what the other side's sweep has left there
  int64_t positions;  // of x
  int64_t packets;    // in a row of grad_p
  Point<T>*x, *y;
  Packet<T>* grad_p;      // (shares, positions, packets)
  Packet<T>* exact_grad;  // the same, but of x, where that is not p
  double* grad_log_a;     // (shares, positions)
  Sums* of_blocks;        // (slots, shares)
  Sums* of_slots;         // (slots)
  unsigned* finished;     // slots so far; starts at 0

  __device__ __forceinline__ Packet<T>* grad_p_at(int share, int64_t position) const {
    return grad_p + (share * positions + position) * packets;
  }
  __device__ __forceinline__ Packet<T>* exact_grad_at(int share, int64_t position) const {
    return exact_grad + (share * positions + position) * packets;
  }
};

}  // namespace hyperbolic::cuda
