// The module `hyperbolic._cpu`. It finds the instruction sets that the processor has, and passes
// each call on to the launcher that a file of cpu/ops/ has registered.
#include "cpu/context.h"
#include "python.h"

namespace hyperbolic {
namespace {

// Returns the sets that this processor has, in the order in which csrc/units.py numbers them. Each
// includes those before it.
std::vector<const char*> find_instruction_sets() {
#if defined(__aarch64__)
  return {"neon"};
#else
  std::vector<const char*> sets{"baseline"};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    sets.push_back("avx512");
  }
#endif
  return sets;
#endif
}

void check_signals() {
  py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
  static const std::vector<const char*> sets = find_instruction_sets();
  // Python lists the sets with the widest first, and `rank` is an index into that list.
  module.def("instruction_sets", [] {
    py::list names;
    for (const char* name : sets) names.insert(0, name);
    return names;
  });
  module.def("run", [](const char* kernel, const py::dict& arguments, const py::tuple& torch_types,
                       size_t rank, int threads, uintptr_t pool) {
    require(rank < sets.size(), "this processor", "has no such instruction set");
    const auto parallel_for = reinterpret_cast<decltype(Context::parallel_for)>(pool);
    run_from_python(kernel, arguments, torch_types,
                    {int(sets.size() - 1 - rank), threads, parallel_for, check_signals});
  });
}

}  // namespace hyperbolic
