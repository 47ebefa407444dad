// Runs work on torch's thread pool, so that no second pool competes with it for the cores.
#pragma once

#include <future>
#include <stdexcept>
#include <vector>

#include "cpu/context.h"

namespace hyperbolic {

// Calls `work(worker)` for workers 0 to `workers` - 1, at the same time if threads are free. With a
// torch that does not offer its pool, it starts plain threads.
template <class Work>
void run_in_parallel(const Context& context, int workers, Work work) {
  if (workers <= 1) return work(0);
  if (context.parallel_for) {
    const auto body = [](int64_t begin, int64_t end, void* state) {
      for (int64_t worker = begin; worker < end; ++worker) (*static_cast<Work*>(state))(worker);
    };
    if (context.parallel_for(0, workers, 1, body, &work) != 0)
      throw std::runtime_error("torch_parallel_for failed");
    return;
  }
  std::vector<std::future<void>> others;
  for (int worker = 1; worker < workers; ++worker) {
    others.push_back(std::async(std::launch::async, work, worker));
  }
  work(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace hyperbolic
