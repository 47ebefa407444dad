// As cpu_driver.cpp, for the CUDA kernels on the emulated runtime.
#include <list>

#include "cuda/launch.h"
#include "problems_by_hand.h"

int main(int argc, char** argv) {
  using namespace hyperbolic;
  const auto launch = [](const auto& p) {
    std::list<std::vector<char>> scratch;
    const int before = emulation::launches;
    cuda::launch(p,
                 {nullptr, [&](size_t bytes) { return scratch.emplace_back(bytes, -1).data(); }});
    if constexpr (std::is_same_v<decltype(p), const PairProblem&>) {
      if (p.loss.given && p.x.size[0] * p.x.size[1] <= 128 * p.segments)
        expect_near(emulation::launches - before <= 1, 1, 0, "number of launches");
    }
  };
  check_all_ops(launch, 0, 1);
  check_all_ops(launch, 3, 5);
  check_all_ops(launch, 33, 66);
  if (argc > 1 && std::string(argv[1]) == "all") {
    check_all_ops(launch, 70, 8);
    check_all_ops(launch, 200, 3);  // long enough for the columns to be shared, and for `OneRow`
  }
  std::printf("%d values agree\n", checked_values);
}
