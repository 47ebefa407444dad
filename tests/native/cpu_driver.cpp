// Runs every CPU kernel at awkward sizes on buffers of exactly the right size, for the sanitizers
// and for emulated processors. Results are compared with plain loops.
#include <cstdio>

#include "cpu/launch.h"
#include "problems_by_hand.h"

namespace hyperbolic {
extern const Kernels HYPERBOLIC_KERNELS;

struct Launch {
  Threads threads;

  template <class Problem>
  void operator()(const Problem& p) const {
    launch_rows(HYPERBOLIC_KERNELS, p, threads);
  }
  void operator()(const PairProblem& p) const {
    if (p.x.dtype == Dtype::kFloat32)
      launch_pairs<float>(HYPERBOLIC_KERNELS, p, threads, [] {});
    else
      launch_pairs<double>(HYPERBOLIC_KERNELS, p, threads, [] {});
  }
};

}  // namespace hyperbolic

int main() {
  using namespace hyperbolic;
  for (int n : {0, 1, 3, 17, 64, 65, 131}) {
    for (int width : {1, 5, 16, 33, 129}) check_all_ops(Launch{{3, nullptr}}, n, width);
  }
  check_all_ops(Launch{{4, nullptr}}, 520, 6);
  std::printf("%d values agree\n", checked_values);
}
