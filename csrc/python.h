// Turns the keyword arguments of a call from Python into plain data, for both modules.
//
// The modules are not linked to torch. They ask each tensor for its address, dtype, sizes and
// strides as Python code would, which costs less here than in a Python loop.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

#include "arguments.h"

namespace hyperbolic {

namespace py = pybind11;

// Calls a method that has no arguments, without making a bound method first.
inline py::object call_method(py::handle object, py::handle name) {
  PyObject* const result = PyObject_CallMethodNoArgs(object.ptr(), name.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Reads a tensor. `device` is that of the call's other tensors, or null for the first one.
// An item of a list is read as a matrix, whatever its shape (..., D). Lists are long, so the caller
// vouches that their items are contiguous, and on the device of the first.
inline Array read_tensor(const char* name, py::handle tensor, py::handle dtype_codes,
                         py::object& device, bool is_item = false) {
  static const py::handle kDevice = PyUnicode_InternFromString("device"),
                          kDtype = PyUnicode_InternFromString("dtype"),
                          kShape = PyUnicode_InternFromString("shape"),
                          kStride = PyUnicode_InternFromString("stride"),
                          kAddress = PyUnicode_InternFromString("data_ptr");
  if (!is_item || !device) {
    const py::object found = tensor.attr(kDevice);
    if (!device) device = found;
    if (!found.equal(device))
      throw py::value_error(py::str("a kernel got tensors on {} and on {}").format(device, found));
  }
  PyObject* const code = PyDict_GetItem(dtype_codes.ptr(), tensor.attr(kDtype).ptr());
  require(code, name, "has the wrong dtype");
  const py::tuple sizes = tensor.attr(kShape);
  Array array{true, PyLong_AsVoidPtr(call_method(tensor, kAddress).ptr()),
              Dtype(PyLong_AsLong(code))};
  if (is_item) {
    for (py::handle size : sizes)
      array.size[1] *= array.size[2], array.size[2] = size.cast<int64_t>();
    array.stride[1] = array.size[2], array.stride[2] = 1;
    return array;
  }
  const py::tuple strides = call_method(tensor, kStride);
  require(sizes.size() <= 3, name, "has more than three dimensions");
  for (size_t from = 0, to = 3 - sizes.size(); to < 3; ++from, ++to) {
    array.size[to] = sizes[from].cast<int64_t>();
    array.stride[to] = strides[from].cast<int64_t>();
  }
  return array;
}

// Runs a kernel without the GIL. The dictionary keeps the tensors and the strings alive meanwhile.
// `torch_types` holds the class of tensors, and a dictionary from each dtype to its `Dtype`.
inline void run_from_python(const char* kernel, const py::dict& keywords,
                            const py::tuple& torch_types, const Context& context) {
  const py::object tensor_class = torch_types[0], dtype_codes = torch_types[1];
  std::vector<Argument> list;
  list.reserve(keywords.size());
  std::vector<std::vector<Argument>> lists;  // the items of the arguments that are lists
  py::object device;
  const auto is_tensor = [&](py::handle value) {
    return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_class.ptr()));
  };
  const auto read_list = [&](const char* name, py::handle values) {
    std::vector<Argument>& items = lists.emplace_back();
    items.reserve(py::len(values));
    for (py::handle value : values) {
      if (is_tensor(value))
        items.emplace_back(name, read_tensor(name, value, dtype_codes, device, true));
      else
        items.emplace_back(name, value.cast<double>());
    }
    return Argument(name, items.data(), items.size());
  };
  const auto utf8 = [](py::handle text) {
    if (const char* found = PyUnicode_AsUTF8(text.ptr())) return found;
    throw py::error_already_set();
  };
  for (const auto& [key, value] : keywords) {
    const char* const name = utf8(key);
    if (value.is_none())
      list.emplace_back(name);
    else if (PyUnicode_Check(value.ptr()))
      list.emplace_back(name, utf8(value));
    else if (PyList_Check(value.ptr()))
      list.push_back(read_list(name, value));
    else if (is_tensor(value))
      list.emplace_back(name, read_tensor(name, value, dtype_codes, device));
    else
      list.emplace_back(name, value.cast<double>());
  }
  Arguments arguments(list.data(), list.size());
  py::gil_scoped_release no_gil;
  run_kernel(kernel, arguments, context);
}

}  // namespace hyperbolic
