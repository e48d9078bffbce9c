// Ranges of rows, as in utils/ranges.py, or of bytes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace xloader {

struct Range {
  size_t start, stop;
};

using Ranges = std::vector<Range>;

// `ranges` ascend.
inline size_t rows_between(const Ranges& ranges, size_t start, size_t stop) {
  auto range = std::partition_point(ranges.begin(), ranges.end(), [&](Range one) { return one.stop <= start; });
  size_t rows = 0;
  for (; range != ranges.end() && range->start < stop; ++range) {
    rows += std::min(stop, range->stop) - std::max(start, range->start);
  }
  return rows;
}

}  // namespace xloader
