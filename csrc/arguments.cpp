// The checks of named arguments and the table of kernels, which arguments.h declares. They are
// compiled once for each module, so that an op's unit need not include the standard containers.
#include "arguments.h"

#include <stdexcept>
#include <string>
#include <unordered_map>

namespace hyperbolic {

void refuse(const char* name, const char* fault) {
  throw std::invalid_argument(std::string(name) + " " + fault);
}

Argument* Arguments::find(const char* name) const {
  for (Argument* argument = begin_; argument < end_; ++argument) {
    if (argument->name[0] == name[0] && strcmp(argument->name, name) == 0) return argument;
  }
  return nullptr;
}

const Argument& Arguments::take(const char* name, Argument::Kind kind) {
  constexpr const char* kFaults[] = {"must be a tensor", "must be a number", "must be a string"};
  Argument* const argument = find(name);
  require(argument, name, "is missing");
  argument->is_read = true;
  const Argument& value = index_ < argument->length ? argument->items[index_] : *argument;
  require(value.kind == kind, name, kFaults[kind]);
  return value;
}

size_t Arguments::length(const char* name) const {
  const Argument* const argument = find(name);
  require(argument && argument->kind == Argument::kList, name, "must be a list");
  return argument->length;
}

void Arguments::refuse_unread() const {
  for (const Argument* argument = begin_; argument < end_; ++argument) {
    require(argument->is_read, argument->name, "is not an argument of this kernel");
  }
}

Scalar Arguments::scalar(const char* name, int64_t items) {
  const Argument* const argument = find(name);
  if (!argument || !argument->array.given) return {number(name), nullptr, 0};
  const bool is_shared = argument->array.size[2] == 1;
  return {0, vector<const double>(name, is_shared ? 1 : items), is_shared ? 0 : 1};
}

Array Arguments::strided(const char* name, Sizes sizes, Presence presence) {
  const Array& array = take(name, Argument::kArray).array;
  require(array.given || presence == kOptional, name, "must not be None");
  if (!array.given) return array;
  const int64_t wanted[] = {sizes.batch, sizes.rows, sizes.width};
  for (int dim = 0; dim < 3; ++dim) {
    require(wanted[dim] == kAny || wanted[dim] == array.size[dim], name, "has the wrong shape");
  }
  require(array.data || array.elements() == 0, name, "has elements, but a null address");
  return array;
}

Array Arguments::dense(const char* name, Sizes sizes, Dtype dtype, Presence presence) {
  const Array array = strided(name, sizes, presence);
  require(!array.given || array.dtype == dtype, name, "has the wrong dtype");
  require(array.size[2] <= 1 || array.stride[2] == 1 || array.elements() == 0, name,
          "has a strided last dimension");
  return array;
}

Array Arguments::points(const char* name, Sizes sizes) {
  const Dtype dtype = strided(name, sizes).dtype;
  require(dtype == Dtype::kFloat32 || dtype == Dtype::kFloat64, name, "must be float32 or float64");
  return dense(name, sizes, dtype);
}

Array Arguments::stored_points(const char* name, Sizes sizes) {
  const Dtype dtype = strided(name, sizes).dtype;
  require(dtype <= Dtype::kBfloat16, name, "must have a floating dtype");
  return dense(name, sizes, dtype);
}

Array Arguments::like(const char* name, const Array& model) {
  const Array array =
      dense(name, {model.size[0], model.size[1], model.size[2]}, model.dtype, kOptional);
  require(model.given || !array.given, name, "has no matching input");
  return array;
}

// The table is made on first use, because the units register their kernels in no fixed order.
static std::unordered_map<std::string, Launcher>& launchers() {
  static std::unordered_map<std::string, Launcher> table;
  return table;
}

bool register_kernel(const char* name, Launcher launcher) {
  return launchers().emplace(name, launcher).second;
}

void run_kernel(const char* name, Arguments& arguments, const Context& context) {
  std::string key = name;
  try {
    if (arguments.find("op"))
      key.append(" ").append(arguments.text("op")).append(" ").append(arguments.text("geometry"));
    const auto found = launchers().find(key);
    require(found != launchers().end(), "there is", "no such kernel");
    found->second(arguments, context);
  } catch (const std::invalid_argument& error) {
    refuse((key + ":").c_str(), error.what());
  }
}

}  // namespace hyperbolic
