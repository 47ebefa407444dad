// The module `hyperbolic._cpu`.
#include <tuple>

#include "bindings.h"
#include "cpu/launch.h"

namespace hyperbolic {

extern const Kernels baseline, avx2, avx512, neon;

namespace {

// The instruction sets that this processor has, widest first.
const std::vector<std::pair<const char*, const Kernels*>>& instruction_sets() {
  static const auto sets = [] {
    std::vector<std::pair<const char*, const Kernels*>> found;
#if defined(__x86_64__)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      found.emplace_back("avx512", &avx512);
    }
    if (has_avx2) found.emplace_back("avx2", &avx2);
#endif
#if defined(__aarch64__)
    found.emplace_back("neon", &neon);
#else
    found.emplace_back("baseline", &baseline);
#endif
    return found;
  }();
  return sets;
}

// (index into the instruction sets, threads, address of torch_parallel_for or 0)
using Context = std::tuple<size_t, int, uintptr_t>;

// Lets Ctrl-C through.
void check_signals() {
  py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

struct Run {
  template <class Problem>
  void operator()(const Problem& p, const Context& context) const {
    const auto [set, count, pool] = context;
    const Kernels& kernels = *instruction_sets().at(set).second;
    const Threads threads{count, reinterpret_cast<ParallelFor>(pool)};
    py::gil_scoped_release no_gil;
    if constexpr (!std::is_same_v<Problem, PairProblem>) {
      launch_rows(kernels, p, threads);
    } else if (p.x.dtype == Dtype::kFloat32) {
      launch_pairs<float>(kernels, p, threads, check_signals);
    } else {
      launch_pairs<double>(kernels, p, threads, check_signals);
    }
  }
};

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  define_ops<Context>(module, Run());
  module.def("instruction_sets", [] {
    py::list names;
    for (const auto& set : instruction_sets()) names.append(set.first);
    return names;
  });
}

}  // namespace hyperbolic
