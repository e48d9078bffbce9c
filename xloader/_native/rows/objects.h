// Makes Python's str and bytes.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

#include "rows/gather.h"

namespace xloader {

// glibc returns freed memory to the system, and faults it in again, until it has seen a larger block freed. Batches of
// large values would pay that for every page. This shows it one, as any large temporary array would.
inline void expect_large_frees() {
  [[maybe_unused]] static const bool done = [] {
    void* volatile block = std::malloc(24 << 20);
    std::free(block);
    return true;
  }();
}

// Stops short at text that is not UTF-8. Large binary values are filled without the GIL, and short values that repeat,
// as categories do, mostly share one object.
inline nanobind::list to_objects(const std::vector<std::string_view>& values, bool text) {
  constexpr size_t kLarge = 1 << 10, kShort = 32, kAhead = 16, kRemembered = 1 << 10;
  std::array<size_t, kRemembered> latest_by_hash{};
  std::vector<std::pair<char*, std::string_view>> unfilled;
  nanobind::list objects;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i + kAhead < values.size()) prefetch(values[i + kAhead].data());
    std::string_view value = values[i];
    if (value.size() <= kShort) {
      size_t& latest = latest_by_hash[std::hash<std::string_view>()(value) % kRemembered];
      if (latest < i && values[latest] == value) {
        objects.append(nanobind::handle(PyList_GET_ITEM(objects.ptr(), latest)));
        continue;
      }
      latest = i;
    }
    bool fills_later = !text && value.size() >= kLarge;
    auto size = static_cast<Py_ssize_t>(value.size());
    auto object = nanobind::steal(text ? PyUnicode_DecodeUTF8(value.data(), size, nullptr)
                                       : PyBytes_FromStringAndSize(fills_later ? nullptr : value.data(), size));
    if (!object.is_valid()) {
      if (!PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) throw nanobind::python_error();
      PyErr_Clear();
      break;
    }
    if (fills_later) unfilled.emplace_back(PyBytes_AS_STRING(object.ptr()), value);
    objects.append(object);
  }
  if (!unfilled.empty()) {
    nanobind::gil_scoped_release unlocked;
    expect_large_frees();
    for (auto [out, value] : unfilled) std::memcpy(out, value.data(), value.size());
  }
  return objects;
}

}  // namespace xloader
