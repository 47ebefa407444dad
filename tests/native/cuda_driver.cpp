// As cpu_driver.cpp, for the CUDA kernels on the emulated runtime.
#include <list>

#include "cuda/launch.h"
#include "problems_by_hand.h"

int main(int argc, char**) {
  using namespace hyperbolic;
  const auto launch = [](const auto& p) {
    std::list<std::vector<char>> scratch;
    const int before = emulation::launches;
    cuda::launch(p, {nullptr, [&](size_t bytes) { return scratch.emplace_back(bytes, -1).data(); }});
    if constexpr (std::is_same_v<decltype(p), const PairProblem&>) {
      if (p.loss.given) expect_near(emulation::launches - before <= 1, 1, 0, "number of launches");
    }
  };
  for (const auto& [n, width] : {std::pair{0, 1}, {3, 5}, {33, 70}, {70, 8}}) check_all_ops(launch, n, width);
  if (argc > 1) check_all_ops(launch, 260, 3);  // long enough for the columns to be split
  std::printf("%d values agree\n", checked_values);
}
