// Divides a block's threads into groups, each of which sums along one axis of layouts/channels.h.
#pragma once

#include "cuda/context.h"
#include "layouts/channels.h"

namespace hyperbolic::cuda {

// A group is `size` lanes of a warp, which lie `spacing` apart. Adjacent lanes always read adjacent
// memory, at least 8 of them, so that a load takes whole sectors.
struct LaneGroups {
  int size, spacing;

  // Returns the groups for an axis of this length. If it is not contiguous, the other axis is.
  static LaneGroups along(int64_t length, bool is_contiguous) {
    return is_contiguous ? LaneGroups{length < 4 * kWarp ? 8 : kWarp, 1} : LaneGroups{4, 8};
  }

  int64_t blocks_for(int64_t groups) const { return divide_up(groups, kThreads / size); }

  // These return this thread's group, counted from the first block, and its place in that group.
  HYPERBOLIC_DEVICE int64_t group(int64_t block) const {
    const int thread = threadIdx.x;
    return block * (kThreads / size) + thread / (size * spacing) * spacing + thread % spacing;
  }
  HYPERBOLIC_DEVICE int member() const { return threadIdx.x / spacing % size; }

  // These give each lane the result for its group. The whole warp must call them.
  template <class Combine>
  HYPERBOLIC_DEVICE double reduce(double value, Combine combine) const {
    for (int step = spacing; step < size * spacing; step *= 2)
      value = combine(value, __shfl_xor_sync(~0u, value, step));
    return value;
  }
  HYPERBOLIC_DEVICE double sum(double value) const {
    return reduce(value, [](double a, double b) { return a + b; });
  }
};

}  // namespace hyperbolic::cuda
