// Python's `File` objects, as parts to read.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <vector>

#include "common/file_part.h"

namespace xloader {

// The first or the `last` bytes of each file, `most` at most.
inline std::vector<FilePart> parts_of(nanobind::iterable files, int64_t most = INT64_MAX, bool last = false) {
  namespace nb = nanobind;
  const nb::str path("path"), size("size"), version("version");
  std::vector<FilePart> parts;
  for (nb::handle file : files) {
    const nb::object name = file.attr(path);
    const auto encoded = nb::steal<nb::bytes>(PyUnicode_EncodeFSDefault(name.ptr()));
    if (!encoded.is_valid()) throw nb::python_error();
    const auto whole = nb::cast<int64_t>(file.attr(size)), wanted = std::min(whole, most);
    if (wanted < 0) throw nb::value_error("a size is negative");
    const int64_t start = last ? whole - wanted : 0;
    parts.push_back({encoded.c_str(), whole, nb::cast<std::string>(file.attr(version)), start, start + wanted});
  }
  return parts;
}

}  // namespace xloader
