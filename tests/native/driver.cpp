// Runs kernels in a program without Python, so that they can be built with a sanitizer, by another
// compiler, or for another processor. driver.py is the other end, and describes the messages.
//
// Each array and each piece of scratch memory is a heap block of exactly its size, so that
// AddressSanitizer sees any access beyond it.
#include <iostream>
#include <list>
#include <string>
#include <vector>

#ifdef EMULATED_CUDA
#include "cuda/context.h"
#else
#include "cpu/context.h"
#endif

using namespace hyperbolic;
using Buffers = std::list<std::vector<char>>;

// Runs a kernel, and returns how many launches it took on the emulated GPU.
int run(const char* kernel, Arguments arguments) {
#ifdef EMULATED_CUDA
  Buffers scratch;
  const auto allocate = [](void* buffers, size_t bytes) -> void* {
    return static_cast<Buffers*>(buffers)->emplace_back(bytes, -1).data();
  };
  run_kernel(kernel, arguments, {nullptr, allocate, &scratch, 1024, 2, 128, 8});
  return std::exchange(emulation::launches, 0);
#else
  run_kernel(kernel, arguments, {0, 4, nullptr, [] {}});
  return 0;
#endif
}

int main() {
  std::string kernel, word;
  for (size_t count; std::cin >> kernel >> count;) {
    std::list<std::string> words;
    const auto next_word = [&] { return std::cin >> word, words.emplace_back(word).c_str(); };
    Buffers buffers;
    std::list<std::vector<Argument>> lists;
    const auto read = [&](const auto& read, const char* name) -> Argument {
      const std::string kind = next_word();
      if (kind == "none") return Argument(name);
      if (kind == "text") return {name, next_word()};
      if (kind == "number") return {name, std::stod(next_word())};
      if (kind == "list") {
        std::vector<Argument>& items = lists.emplace_back();
        for (int left = std::stoi(next_word()); left > 0; --left) items.push_back(read(read, name));
        return {name, items.data(), items.size()};
      }
      Array array{true, nullptr, Dtype(std::stoi(next_word()))};
      for (int dim = 0; dim < 3; ++dim) std::cin >> array.size[dim] >> array.stride[dim];
      std::vector<char>& bytes = buffers.emplace_back(std::stoul(next_word()));
      std::cin.ignore().read(bytes.data(), bytes.size());
      array.data = bytes.data();
      return {name, array};
    };
    std::vector<Argument> list;
    while (list.size() < count) list.push_back(read(read, next_word()));
    std::cout << run(kernel.c_str(), {list.data(), count}) << '\n';
    for (const std::vector<char>& bytes : buffers) std::cout.write(bytes.data(), bytes.size());
    std::cout.flush();
  }
}
