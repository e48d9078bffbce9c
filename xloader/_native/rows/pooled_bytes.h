// Makes bytes objects side by side in one block of the pool. That takes no malloc for each, and next to no GIL.
//
// They are of a subclass, and any one keeps the whole block. So they are only for TensorFlow, which copies them.
#pragma once

#include <atomic>
#include <cstddef>

#include "common/non_temporal.h"
#include "rows/objects.h"

namespace xloader {

class PooledBytes {
 public:
  static void create_type() {
    static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, nullptr}, {}};
    static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(deallocate)}, {Py_tp_methods, methods}, {}};
    static PyType_Spec spec{"xloader._native.rows.PooledBytes", 0, 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, slots};
    auto* base = reinterpret_cast<PyObject*>(&PyBytes_Type);
    type_ = reinterpret_cast<PyTypeObject*>(PyType_FromSpecWithBases(&spec, base));
    if (!type_) throw nanobind::python_error();
  }

  // Makes all the objects, or none if some text is not UTF-8.
  static bool make(const std::vector<Piece>& pieces, bool is_text, ObjectArray& out) {
    if (pieces.empty()) return true;
    auto block = std::make_unique<Block>();
    {
      nanobind::gil_scoped_release unlocked;
      expect_large_frees();  // Of TensorFlow's copies.
      if (!fill(*block, pieces, is_text)) return false;
    }
    block->objects = pieces.size();
    uint8_t* slot = block.release()->memory.data();
    for (const Piece& piece : pieces) {
      auto* made = reinterpret_cast<PyVarObject*>(slot + kPrefix);
      PyObject_InitVar(made, type_, static_cast<Py_ssize_t>(piece.value.size()));
      out.set(piece.place, nanobind::steal(reinterpret_cast<PyObject*>(made)).ptr());
      slot += slot_bytes(piece);
    }
    return true;
  }

 private:
  struct Block {
    Buffer memory;
    std::atomic<size_t> objects;
  };

  // A slot has its block's address, and then an object, aligned as Python's own are.
  static constexpr size_t kPrefix = 16, kHeader = kPrefix + offsetof(PyBytesObject, ob_sval);
  static inline PyTypeObject* type_ = nullptr;

  static size_t slot_bytes(const Piece& piece) { return (kHeader + piece.value.size() + kPrefix) / kPrefix * kPrefix; }

  static bool fill(Block& block, const std::vector<Piece>& pieces, bool is_text) {
    size_t size = 0;
    for (const Piece& piece : pieces) size += slot_bytes(piece);
    uint8_t* slot = (block.memory = Buffer(size)).data();
    const NonTemporalWriter writer;
    for (size_t i = 0; i < pieces.size(); slot += slot_bytes(pieces[i++])) {
      if (i + 1 < pieces.size()) prefetch_start(pieces[i + 1].value);
      const std::string_view value = pieces[i].value;
      *reinterpret_cast<Block**>(slot) = &block;
      // A cached hash of -1 stands for none. Python has deprecated the field's name, and sets the others itself.
      std::memset(slot + kPrefix + sizeof(PyVarObject), 0xff, kHeader - kPrefix - sizeof(PyVarObject));
      const auto* data = reinterpret_cast<const uint8_t*>(value.data());
      if (!value.empty()) writer.copy_value(slot + kHeader, data, value.size());
      slot[kHeader + value.size()] = 0;
      if (is_text && !vectorized([&] { return is_ascii(value); }) && !is_valid_utf8(value)) return false;
    }
    return true;
  }

  static void deallocate(PyObject* self) {
    Block* block = *reinterpret_cast<Block**>(reinterpret_cast<uint8_t*>(self) - kPrefix);
    if (!--block->objects) delete block;
    Py_DECREF(type_);
  }

  // A copy is plain bytes.
  static PyObject* reduce(PyObject* self, PyObject*) {
    return Py_BuildValue("O(N)", &PyBytes_Type, PyBytes_FromStringAndSize(PyBytes_AS_STRING(self), Py_SIZE(self)));
  }
};

}  // namespace xloader
