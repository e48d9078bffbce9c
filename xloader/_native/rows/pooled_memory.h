// Pooled bytes that a NumPy array can lie over directly. nanobind's own arrays each bring two objects that the garbage
// collector follows, which with thousands of columns costs more than the gather.
#pragma once

#include <nanobind/nanobind.h>

#include "common/buffer.h"

namespace xloader {

struct PooledMemory {
  static void bind(nanobind::module_& module) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {}};
    nanobind::class_<PooledMemory>(module, "PooledMemory", nanobind::type_slots(slots));
  }

  Buffer buffer;
  int64_t bytes;

 private:
  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    if (!nanobind::inst_ready(self)) return PyErr_SetString(PyExc_BufferError, "it holds no memory"), -1;
    const PooledMemory& memory = *nanobind::inst_ptr<PooledMemory>(self);
    return PyBuffer_FillInfo(view, self, memory.buffer.data(), static_cast<Py_ssize_t>(memory.bytes), 0, flags);
  }
};

}  // namespace xloader
