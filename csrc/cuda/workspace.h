// The scratch memory in global memory through which the kernels of cuda/pairs.h pass their results
// on.
#pragma once

#include "arena.h"
#include "cuda/memory.h"

namespace hyperbolic::cuda {

using Arena = AlignedArena<16>;

// A `PreparedPoint` of geometries/geometry.h, in T.
template <class T>
struct Point {
  double norm2;  // of x
  T to_ball, a;  // Both are 0 if the point is not fast.
  T gap_floor;   // This is infinite if the point is not fast.
};

// The two numbers that are summed over all the pairs of a segment.
struct Sums {
  double loss, grad_c;
};

// Points are indexed by their positions, which layouts/padded.h defines. An array that the call
// does not need is null.
template <class T, class Geometry>
struct Workspace {
  int splits;         // the number of blocks that divide the columns of each slot among them
  bool is_fused;      // whether `pair_kernel` also takes the steps before and after the pairs
  bool adds_grad_c;   // whether to add to the grad_c that the other side's sweep has written
  int64_t positions;  // the number of points in x
  int64_t packets;    // the number of packets in a row of grad_p
  Point<T>*x, *y;
  Packet<T>* grad_p;      // (splits, positions, packets)
  Packet<T>* exact_grad;  // the same for the exact pairs' gradient of x, if p differs from x
  double* grad_log_a;     // (splits, positions)
  Sums* of_blocks;        // (slots, splits)
  Sums* of_slots;         // (slots)
  unsigned* finished;     // the number of slots that are finished, which starts at 0

  void take_gradients(Arena& arena) {
    grad_p = arena.take<Packet<T>>(splits * positions * packets);
    if (Geometry::kMapsToBall) exact_grad = arena.take<Packet<T>>(splits * positions * packets);
    grad_log_a = arena.take<double>(splits * positions);
  }

  HYPERBOLIC_DEVICE Packet<T>* grad_p_at(int split, int64_t position) const {
    return grad_p + (split * positions + position) * packets;
  }

  // Returns the row to which exact pairs add a point's gradient. Where p is x, that is grad_p's.
  HYPERBOLIC_DEVICE Packet<T>* exact_grad_at(int split, int64_t position) const {
    return (Geometry::kMapsToBall ? exact_grad : grad_p) + (split * positions + position) * packets;
  }

  // Zeroes one packet of the gradients, counted from the start of a point's row.
  HYPERBOLIC_DEVICE void clear_packet(int split, int64_t position, int64_t at) const {
    grad_p_at(split, position)[at] = Packet<T>{};
    if (Geometry::kMapsToBall) exact_grad_at(split, position)[at] = Packet<T>{};
  }
};

}  // namespace hyperbolic::cuda
