// Keeps the code for a wide instruction set from ever running on a processor that lacks it.
//
// The files of cpu/ops/ are compiled once for each instruction set, which the build numbers by
// HYPERBOLIC_SET from 0 to HYPERBOLIC_SETS - 1. Set 0 runs on every processor, so its units alone
// also hold the launchers and the code that registers them. The units of a wider set have no static
// initialiser and use no standard container. They export only specialisations of `compiled`, and a
// launcher calls one only after the module has found that the processor has that set.
#pragma once

#include "cpu/context.h"

#if HYPERBOLIC_SET == 0
#include "cpu/launch.h"
#define HYPERBOLIC_REGISTER_ONCE HYPERBOLIC_REGISTER
#else
#define HYPERBOLIC_REGISTER_ONCE(...) static_assert(true)
#endif
