// Runs work on torch's own thread pool, so that no second runtime competes with it.
#pragma once

#include <stdint.h>

#include <future>
#include <stdexcept>
#include <vector>

namespace hyperbolic {

// The signature of torch's C function `torch_parallel_for`.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain,
                                void (*body)(int64_t begin, int64_t end, void* context),
                                void* context);

struct Threads {
  int count;
  ParallelFor pool;  // null for a torch without that function: plain threads then

  // Calls `work(worker)` for workers 0 to `workers` - 1, at the same time if threads are free.
  template <class Work>
  void run(int workers, Work work) const {
    if (workers <= 1) return work(0);
    if (pool) {
      const auto body = [](int64_t begin, int64_t end, void* context) {
        for (int64_t worker = begin; worker < end; ++worker) (*static_cast<Work*>(context))(worker);
      };
      if (pool(0, workers, 1, body, &work) != 0)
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
};

}  // namespace hyperbolic
