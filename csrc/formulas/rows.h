// Every row op, by the name that Python uses for it.
#pragma once

#include "formulas/cones.h"
#include "formulas/hyperboloid_ops.h"
#include "formulas/origin_ops.h"
#include "formulas/two_point_ops.h"

#define HYPERBOLIC_ROW_OPS(X)          \
  X("expmap0", Expmap0)                \
  X("logmap0", Logmap0)                \
  X("project", Project)                \
  X("dist0", Dist0)                    \
  X("expmap", Expmap)                  \
  X("logmap", Logmap)                  \
  X("mobius_add", MobiusAdd)           \
  X("dist", Dist)                      \
  X("point_matvec", PointMatvec)       \
  X("tangent_matvec", TangentMatvec)   \
  X("lorentz_expmap0", LorentzExpmap0) \
  X("lorentz_logmap0", LorentzLogmap0) \
  X("lorentz_dist0", LorentzDist0)     \
  X("lorentz_dist", LorentzDist)       \
  X("lorentz_logmap", LorentzLogmap)   \
  X("lorentz_expmap", LorentzExpmap)   \
  X("cone_energy", ConeEnergy)         \
  X("lorentz_cone_energy", LorentzConeEnergy)

namespace hyperbolic {

enum class RowOp {
#define X(name, Op) k##Op,
  HYPERBOLIC_ROW_OPS(X)
#undef X
};

}  // namespace hyperbolic
