// Takes rows from many record batches at once, in any order, into one new batch.
#pragma once

#include <algorithm>
#include <string>
#include <type_traits>
#include <vector>

#include "common/arrow.h"

namespace xloader {

// How an Arrow type lies in memory, which is all that a gather needs to know of it.
struct ArrayLayout {
  enum Kind { kNull, kBits, kFixed, kBytes, kList, kListView, kFixedList, kStruct };
  Kind kind;
  int64_t width = 0;  // Bytes of a value or an offset; items in a fixed-size list.
  std::vector<ArrayLayout> children;

  static ArrayLayout of(const ArrowSchema& schema);
};

// `length` consecutive rows of one of the source arrays.
struct RowRange {
  int64_t start;
  int64_t length;
  uint32_t source;
};

// One row of one of the source arrays.
struct RowIndex {
  uint32_t start;
  uint32_t source;
  static constexpr int64_t length = 1;
};

inline void prefetch([[maybe_unused]] const void* address) {
#ifdef __GNUC__
  __builtin_prefetch(address);
#endif
}

// Passes a common width as a constant, which turns a memcpy of it into one move.
template <typename Function>
void with_width(int64_t width, Function function) {
  switch (width) {
    case 1: return function(std::integral_constant<int64_t, 1>());
    case 2: return function(std::integral_constant<int64_t, 2>());
    case 4: return function(std::integral_constant<int64_t, 4>());
    case 8: return function(std::integral_constant<int64_t, 8>());
    default: return function(width);
  }
}

// The bytes that are stored of each packed column: see packing.h.
using Widths = std::vector<uint8_t>;

inline void widen(Widths& widths, const uint8_t* others, size_t count) {
  widths.resize(std::max(widths.size(), count));
  for (size_t i = 0; i < count; ++i) widths[i] = std::max(widths[i], others[i]);
}

// Ranges of record batches that are not packed, end to end. With `widths`, the copy is packed at least that wide,
// they are raised to what it took, and only `gather` can read it.
Column copy(const ArrayLayout& layout, const std::vector<const ArrowArray*>& sources,
            const std::vector<RowRange>& ranges, Widths* widths);

using ColumnFlags = std::vector<uint8_t>;

// The sources are all packed, or none is. `has_nulls` saves a look at every column of each.
Column gather(const ArrayLayout& layout, const std::vector<const ArrowArray*>& sources,
              const std::vector<RowIndex>& indices, const ColumnFlags& has_nulls);

}  // namespace xloader
