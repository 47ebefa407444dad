// The target that gives each pair of words the length of the path between them in their tree.
//
// The layout takes the words in depth-first preorder. For two words i < j, the shallowest of the
// words i + 1 to j is then a child of their lowest common ancestor. So the readers need only
// running minima of the depths, and no matrix of path lengths is ever stored.
#pragma once

#include "targets/target.h"

namespace hyperbolic {

struct TreePaths : NoTarget {
  static constexpr int kOrders = 2;
  const int64_t* depth;  // (points): the depth of the word at each position

  void read(Arguments& arguments, const PairProblem& p) {
    depth = arguments.vector<const int64_t>("depth", p.x.size[1]);
  }
};

// Returns the path length of the words i < j. `lowest` is the least depth of the words i + 1 to j.
template <class Real>
HYPERBOLIC_INLINE Real path_length(Real depth_i, Real depth_j, Real lowest) {
  return depth_i + (depth_j + 2) - 2 * lowest;
}

}  // namespace hyperbolic
