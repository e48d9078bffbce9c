// The loops over a batch's columns that each step would otherwise run in Python, with the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <optional>

#include "rows/pooled_memory.h"

namespace xloader::steps {

namespace nb = nanobind;

inline nb::dict copy_of(nb::handle dict) {
  PyObject* copy = PyDict_Copy(dict.ptr());
  if (!copy) throw nb::python_error();
  return nb::steal<nb::dict>(copy);
}

inline nb::dict own_dicts(nb::dict batch) {
  nb::dict copy = copy_of(batch);
  PyObject *name, *column;
  for (Py_ssize_t place = 0; PyDict_Next(batch.ptr(), &place, &name, &column);) {
    if (PyDict_CheckExact(column)) copy[nb::handle(name)] = own_dicts(nb::borrow<nb::dict>(column));
  }
  return copy;
}

// A map mostly keeps the order of its columns, so a name is looked up only where the two differ.
inline nb::list replaced_columns(nb::dict batch, nb::dict given, std::optional<nb::set> known) {
  nb::list names;
  PyObject *name, *column, *given_name, *given_column;
  for (Py_ssize_t place = 0, given_place = 0; PyDict_Next(batch.ptr(), &place, &name, &column);) {
    const bool is_in_step = PyDict_Next(given.ptr(), &given_place, &given_name, &given_column) && given_name == name;
    const bool is_given = (is_in_step ? given_column : PyDict_GetItem(given.ptr(), name)) == column;
    if (!is_given || (known && !known->contains(nb::handle(name)))) names.append(nb::handle(name));
  }
  return names;
}

inline nb::dict next_batch(nb::dict iterators) {
  nb::dict batch = copy_of(iterators);
  PyObject *name, *iterator;
  for (Py_ssize_t place = 0; PyDict_Next(iterators.ptr(), &place, &name, &iterator);) {
    if (!PyIter_Check(iterator)) throw nb::type_error("an iterator for each column is needed");
    nb::object value = nb::steal(PyIter_Next(iterator));
    if (!value.is_valid() && !PyErr_Occurred()) throw nb::value_error("a column has too few steps");
    if (!value.is_valid() || PyDict_SetItem(batch.ptr(), name, value.ptr())) throw nb::python_error();
  }
  return batch;
}

// The start of a NumPy array, which is the same in the binary interfaces of NumPy 1 and 2.
struct ArrayHead {
  PyObject_HEAD
  char* data;
  int dimensions;
  Py_ssize_t *shape, *strides;
  PyObject *base, *dtype;
};

inline bool are_alike(nb::handle values) {
  const nb::tuple held(values);
  const ArrayHead* first = nullptr;
  for (nb::handle value : held) {
    if (!value.type().is(PooledMemory::array_type)) return false;
    const auto* array = reinterpret_cast<const ArrayHead*>(value.ptr());
    if (!first) first = array;
    if (!std::equal(array->shape, array->shape + array->dimensions, first->shape, first->shape + first->dimensions)) {
      return false;
    }
    if (array->dtype != first->dtype && !nb::borrow(array->dtype).equal(nb::borrow(first->dtype))) return false;
  }
  return first;
}

inline void bind(nb::module_& m) {
  m.def("own_dicts", own_dicts);
  m.def("replaced_columns", replaced_columns, nb::arg(), nb::arg(), nb::arg("known") = nb::none());
  m.def("next_batch", next_batch);
  m.def("are_alike", are_alike);
}

}  // namespace xloader::steps
