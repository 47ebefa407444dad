// Lays several scratch arrays out in one allocation.
#pragma once

#include "formulas/real.h"

namespace hyperbolic {

// Hands out consecutive arrays from the address `next` on. An arena that starts at 0 only measures:
// once all the arrays have been taken, `next` is the number of bytes to allocate.
template <int kAlignment>
struct AlignedArena {
  uintptr_t next;

  template <class Element>
  HYPERBOLIC_INLINE Element* take(int64_t count) {
    const uintptr_t start = next;
    next += divide_up(count * sizeof(Element), kAlignment) * kAlignment;
    return reinterpret_cast<Element*>(start);
  }
};

}  // namespace hyperbolic
