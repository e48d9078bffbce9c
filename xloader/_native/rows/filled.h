// Replaces the nulls of a column of numbers.
#pragma once

#include <cstring>

#include "common/bytes.h"
#include "rows/gather.h"

namespace xloader {

// The column's values, with `blank` for each null. It must have a validity bitmap.
template <typename T>
Buffer filled_values(const ArrowArray& column, T blank) {
  Buffer out(column.length * sizeof(T));
  const auto* validity = static_cast<const uint8_t*>(column.buffers[0]);
  std::memcpy(out.data(), static_cast<const T*>(column.buffers[1]) + column.offset, column.length * sizeof(T));
  T* values = out.data<T>();
  const int64_t first = column.offset, stop = first + column.length;
  int64_t at = first;
  auto one_by_one = [&](int64_t end) {
    for (; at < end; ++at) {
      if (!(validity[at / 8] >> at % 8 & 1)) values[at - first] = blank;
    }
  };
  one_by_one(std::min(stop, (first + 7) / 8 * 8));
  for (; at + 64 <= stop; at += 64) {
    for (uint64_t nulls = ~load<uint64_t>(validity + at / 8); nulls; nulls &= nulls - 1) {
      values[at - first + __builtin_ctzll(nulls)] = blank;
    }
  }
  one_by_one(stop);
  return out;
}

}  // namespace xloader
