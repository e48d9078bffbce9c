// Where a column chunk's data pages lie, and which rows are wanted from them.
#pragma once

#include <algorithm>
#include <vector>

#include "pages/cursor.h"

namespace xloader {

// A view of the arrays of `PageMap` in pagemap.py. Each has one more entry than there are pages.
struct PageMap {
  const int64_t *starts = nullptr, *first_rows = nullptr, *continues = nullptr;
  size_t pages = 0;

  explicit operator bool() const { return pages; }

  // The page in which a row begins.
  size_t page_of(size_t row) const {
    const int64_t* after = std::upper_bound(first_rows, first_rows + pages, static_cast<int64_t>(row));
    require(after != first_rows);
    return static_cast<size_t>(after - first_rows) - 1;
  }
};

struct RowRange {
  size_t start, stop;
};

using RowRanges = std::vector<RowRange>;

inline size_t rows_between(const RowRanges& ranges, size_t start, size_t stop) {
  auto range = std::partition_point(ranges.begin(), ranges.end(), [&](RowRange one) { return one.stop <= start; });
  size_t rows = 0;
  for (; range != ranges.end() && range->start < stop; ++range) {
    rows += std::min(stop, range->stop) - std::max(start, range->start);
  }
  return rows;
}

}  // namespace xloader
