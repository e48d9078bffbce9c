// Makes Python's str and bytes.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "common/large_frees.h"
#include "common/non_temporal.h"
#include "common/text.h"
#include "common/vectorized.h"
#include "rows/gather.h"

namespace xloader {

// What a column holds, and what it becomes. Text may become bytes, and is checked all the same.
struct TextForm {
  bool is_text;
  bool is_str;
  bool is_pooled = false;  // Values without a code become `PooledBytes`.

  nanobind::object make(std::string_view value) const {
    auto size = static_cast<Py_ssize_t>(value.size());
    return checked(is_str ? PyUnicode_DecodeUTF8(value.data(), size, nullptr)
                          : PyBytes_FromStringAndSize(value.data(), size));
  }

  // Nothing, for text that is not UTF-8.
  nanobind::object make_if_valid(std::string_view value) const {
    if (!is_str) return is_text && !is_valid_utf8(value) ? nanobind::object() : make(value);
    PyObject* made = PyUnicode_DecodeUTF8(value.data(), static_cast<Py_ssize_t>(value.size()), nullptr);
    if (made || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) return checked(made);
    PyErr_Clear();
    return {};
  }

  static nanobind::object checked(PyObject* made) {
    if (!made) throw nanobind::python_error();
    return nanobind::steal(made);
  }
};

// The items of a contiguous NumPy array of objects.
class ObjectArray {
 public:
  ObjectArray(nanobind::handle array, int flags) {
    if (PyObject_GetBuffer(array.ptr(), &view_, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
      throw nanobind::python_error();
    }
    if (std::string_view(view_.format) != "O") {
      PyBuffer_Release(&view_);
      throw std::invalid_argument("an array of objects is needed");
    }
  }
  ObjectArray(const ObjectArray&) = delete;
  ~ObjectArray() { PyBuffer_Release(&view_); }

  size_t size() const { return view_.len / sizeof(PyObject*); }
  PyObject* operator[](size_t place) const { return static_cast<PyObject**>(view_.buf)[place]; }

  void set(size_t place, PyObject* object) {
    Py_INCREF(object);
    PyObject* old = std::exchange(static_cast<PyObject**>(view_.buf)[place], object);
    Py_XDECREF(old);
  }

 private:
  Py_buffer view_;
};

// A value that is to become the object at `place`.
struct Piece {
  std::string_view value;
  size_t place;
};

// Asks for the start of a value. The processor then reads on by itself.
inline void prefetch_start(std::string_view value) {
  for (size_t byte = 0; byte < std::min<size_t>(value.size(), 1 << 10); byte += 64) prefetch(value.data() + byte);
}

// A long value whose object is made with the GIL, and filled without it.
struct Unfilled {
  size_t number;  // Of its piece.
  std::string_view value;
  TextExtent extent;
  void* data;
  bool is_valid = true;

  void allocate(TextForm form, ObjectArray& out, size_t place) {
    const auto size = static_cast<Py_ssize_t>(extent.characters);
    auto blank = TextForm::checked(form.is_str ? PyUnicode_New(size, extent.max_character)
                                               : PyBytes_FromStringAndSize(nullptr, size));
    data = form.is_str ? PyUnicode_DATA(blank.ptr()) : PyBytes_AS_STRING(blank.ptr());
    out.set(place, blank.ptr());
  }

  // False if a str that was taken for ASCII is not, and must be made again.
  bool fill(TextForm form) {
    if (extent.max_character == kAscii) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(value.data());
      NonTemporalWriter::copy_value(static_cast<uint8_t*>(data), bytes, value.size());
      if (!form.is_text || vectorized([&] { return is_ascii(value); })) return true;
      if (!form.is_str) return is_valid = is_valid_utf8(value), true;
      extent = vectorized([&] { return extent_of(value); });
      return false;
    }
    auto decode = [&](auto* out) { return decode_utf8(value, out, extent.characters); };
    is_valid = extent.max_character == 0xff     ? decode(static_cast<Py_UCS1*>(data))
               : extent.max_character == 0xffff ? decode(static_cast<Py_UCS2*>(data))
                                                : decode(static_cast<Py_UCS4*>(data));
    return true;
  }

  static constexpr uint32_t kAscii = 0x7f;
};

// Where a sample is ASCII, the others are taken for that too, which spares a pass over them.
inline void measure_unless_ascii(std::vector<Unfilled>& texts) {
  constexpr size_t kSample = 8;
  auto is_plain = [](const Unfilled& text) { return is_ascii(text.value.substr(0, 4 << 10)); };
  if (std::all_of(texts.begin(), texts.begin() + std::min(kSample, texts.size()), is_plain)) return;
  nanobind::gil_scoped_release unlocked;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (i + 1 < texts.size()) prefetch_start(texts[i + 1].value);
    texts[i].extent = vectorized([&] { return extent_of(texts[i].value); });
  }
}

// malloc mostly cuts one block after another, and each time waits for the memory that notes the next one's size. So
// the place of that note is guessed, and asked for early.
inline void allocate_all(std::vector<Unfilled>& values, const std::vector<Piece>& pieces, TextForm form,
                         ObjectArray& out) {
  constexpr size_t kAhead = 8, kNote = sizeof(size_t), kGrain = 16;
  const size_t header = form.is_str ? sizeof(PyASCIIObject) : offsetof(PyBytesObject, ob_sval);
  auto block = [&](size_t i) { return (kNote + header + values[i].extent.characters + kGrain) / kGrain * kGrain; };
  size_t distance = 0;
  for (size_t i = 0, ahead = 0; i < values.size(); distance -= block(i++)) {
    values[i].allocate(form, out, pieces[values[i].number].place);
    for (; ahead < std::min(values.size(), i + kAhead); ++ahead) distance += block(ahead);
    const uintptr_t data = reinterpret_cast<uintptr_t>(values[i].data) + distance;
    prefetch(reinterpret_cast<void*>(data - header - kNote)), prefetch(reinterpret_cast<void*>(data));
  }
}

// Makes the objects, up to any text that is not UTF-8, and tells how many. Short values that repeat mostly share one.
inline size_t make_objects(const std::vector<Piece>& pieces, TextForm form, ObjectArray& out) {
  constexpr size_t kLarge = 256, kShort = 32, kAhead = 16, kRemembered = 1 << 10, kWorthTheGil = 1 << 16;
  size_t count = 0, bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.value.size();
  std::array<size_t, kRemembered> latest_by_hash{};
  std::vector<Unfilled> unfilled;
  for (; count < pieces.size(); ++count) {
    auto [value, place] = pieces[count];
    if (count + kAhead < pieces.size() && pieces[count + kAhead].value.size() < kLarge) {
      prefetch(pieces[count + kAhead].value.data());
    }
    if (value.size() <= kShort) {
      size_t& latest = latest_by_hash[std::hash<std::string_view>()(value) % kRemembered];
      if (latest < count && pieces[latest].value == value) {
        out.set(place, out[pieces[latest].place]);
        continue;
      }
      latest = count;
    }
    if (value.size() >= kLarge && bytes >= kWorthTheGil) {
      unfilled.push_back({count, value, {value.size(), Unfilled::kAscii}, nullptr});
    } else if (nanobind::object made = form.make_if_valid(value); made.is_valid()) {
      out.set(place, made.ptr());
    } else {
      break;
    }
  }
  if (form.is_str) measure_unless_ascii(unfilled);
  while (!unfilled.empty()) {
    allocate_all(unfilled, pieces, form, out);
    std::vector<Unfilled> again;
    std::vector<size_t> invalid;
    {
      nanobind::gil_scoped_release unlocked;
      expect_large_frees();
      const NonTemporalWriter publishes_values;
      for (size_t i = 0; i < unfilled.size(); ++i) {
        if (i + 1 < unfilled.size()) prefetch_start(unfilled[i + 1].value);
        if (!unfilled[i].fill(form)) again.push_back(unfilled[i]);
        if (!unfilled[i].is_valid) invalid.push_back(unfilled[i].number);
      }
    }
    for (size_t number : invalid) out.set(pieces[number].place, Py_None), count = std::min(count, number);
    unfilled = std::move(again);
  }
  return count;
}

}  // namespace xloader
