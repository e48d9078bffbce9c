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
    array_type = nanobind::object(nanobind::module_::import_("numpy").attr("ndarray")).release();
  }

  static inline nanobind::handle array_type;
  Buffer buffer;
  int64_t bytes;

 private:
  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    if (!nanobind::inst_ready(self)) return PyErr_SetString(PyExc_BufferError, "it holds no memory"), -1;
    const PooledMemory& memory = *nanobind::inst_ptr<PooledMemory>(self);
    return PyBuffer_FillInfo(view, self, memory.buffer.data(), static_cast<Py_ssize_t>(memory.bytes), 0, flags);
  }
};

// Python gets it as a NumPy array over a `PooledMemory`.
template <typename T>
struct Vector {
  explicit Vector(size_t count = 0) : Vector(Buffer(count * sizeof(T)), count) {}
  Vector(Buffer&& filled, size_t count) : buffer(std::move(filled)), count(count) {}
  T* data() const { return buffer.data<T>(); }

  Buffer buffer;
  size_t count;
};

}  // namespace xloader

template <typename T>
struct nanobind::detail::type_caster<xloader::Vector<T>> {
  static constexpr auto Name = const_name("numpy.ndarray");

  static handle from_cpp(xloader::Vector<T>&& vector, rv_policy, cleanup_list*) noexcept {
    try {
      const char dtype[] = {std::is_signed_v<T> ? 'i' : 'u', '0' + sizeof(T), 0};
      xloader::PooledMemory memory{std::move(vector.buffer), static_cast<int64_t>(vector.count * sizeof(T))};
      return xloader::PooledMemory::array_type(vector.count, str(dtype), std::move(memory)).release();
    } catch (python_error& error) {
      return error.restore(), handle();
    } catch (const std::exception&) {
      return PyErr_NoMemory();
    }
  }
};
