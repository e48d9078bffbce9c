// Writes the part of a footer that differs from one excerpt to the next. Fields go by their numbers in parquet.thrift.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "footer/compact.h"

namespace xloader {

// A chunk's physical type, codec, values, size, stored size and start.
using WrittenEntry = std::array<int64_t, 6>;

class RowGroupWriter {
 public:
  // A RowGroup, with only the fields that are required.
  static std::string write(const std::vector<WrittenEntry>& entries, int64_t rows) {
    RowGroupWriter out;
    out.list(Compact::kStruct, entries.size());
    for (auto [type, codec, values, size, stored_size, start] : entries) {
      out.integer(Compact::kInt64, 0, 2);
      out.tag(Compact::kStruct, 1);
      out.integer(Compact::kInt32, type);
      out.list(Compact::kInt32, 0);
      out.list(Compact::kBinary, 0);
      out.integer(Compact::kInt32, codec);
      for (int64_t count : {values, size, stored_size}) out.integer(Compact::kInt64, count);
      out.integer(Compact::kInt64, start, 2);
      out.bytes_.append(2, '\0');
    }
    out.integer(Compact::kInt64, 0);
    out.integer(Compact::kInt64, rows);
    return out.bytes_ + '\0';
  }

 private:
  // A field's number is `step` more than that of the field before it.
  void tag(unsigned kind, unsigned step) { bytes_ += static_cast<char>(step << 4 | kind); }

  void integer(unsigned kind, int64_t value, unsigned step = 1) {
    tag(kind, step);
    varint(static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63));
  }

  void list(unsigned kind, size_t count) {
    tag(Compact::kList, 1);
    bytes_ += static_cast<char>(15 << 4 | kind);
    varint(count);
  }

  void varint(uint64_t value) {
    for (; value > 127; value >>= 7) bytes_ += static_cast<char>(value | 128);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

}  // namespace xloader
