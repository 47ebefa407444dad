// Asks Linux for huge pages under a large result, as NumPy does for its arrays.
//
// Such a result comes fresh from the system on every call, and a page fault for each 4 KiB of it
// costs several times as much as a row op does.
#pragma once

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "array.h"

namespace hyperbolic {

inline void prefer_huge_pages([[maybe_unused]] const Array& result) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 2 << 20;
  // glibc reuses smaller blocks, whose pages are there.
  constexpr uintptr_t kLeastBytes = 32 << 20;
  if (!result.given) return;
  const uintptr_t bytes =
      result.elements() * with_type(result.dtype, [](auto zero) { return sizeof zero; });
  if (bytes < kLeastBytes) return;
  const uintptr_t address = reinterpret_cast<uintptr_t>(result.data);
  const uintptr_t start = (address + kHugePage - 1) & -kHugePage,
                  end = (address + bytes) & -kHugePage;
  // If the system refuses, the call is only slower.
  madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
#endif
}

}  // namespace hyperbolic
