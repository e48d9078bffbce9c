// Where a column chunk's data pages lie. See pages/offset_index.py.
#pragma once

#include <vector>

#include "pages/file_reads.h"
#include "pages/page_header.h"

namespace xloader {

// A view of the lines of `OffsetIndex.table`. Each has one more entry than there are pages.
struct OffsetIndex {
  const int64_t *starts = nullptr, *first_rows = nullptr, *begins_inside_row = nullptr;
  size_t pages = 0;

  explicit operator bool() const { return pages; }

  // The page in which a row begins.
  size_t page_of(size_t row) const {
    const int64_t* after = std::upper_bound(first_rows, first_rows + pages, static_cast<int64_t>(row));
    require(after != first_rows);
    return static_cast<size_t>(after - first_rows) - 1;
  }
};

struct ScannedPage {
  int64_t start, num_values, uses_dictionary;
};

// A column chunk's data pages, from their headers alone. Only its first page may be a dictionary.
inline std::vector<ScannedPage> scan_pages(const Input::Read& read, uint64_t start, uint64_t stop) {
  constexpr size_t kFirstRead = 128, kMaxHeaderBytes = 16 << 20;  // Only statistics of long values make one long.
  std::vector<ScannedPage> pages;
  Buffer buffer;
  size_t next_read = kFirstRead;
  for (uint64_t place = start; place < stop;) {
    auto size = static_cast<size_t>(std::min<uint64_t>(next_read, stop - place));
    try {
      PageHeader header(read_span(read, place, size, buffer), place);
      require(header.stop() <= stop && (header.is_data() || (header.type == kDictionaryPage && place == start)));
      if (header.is_data()) {
        auto values = static_cast<int64_t>(header.num_values);
        pages.push_back({static_cast<int64_t>(place), values, header.uses_dictionary()});
      }
      place = header.stop(), next_read = std::max(kFirstRead, 2 * header.header_size);
    } catch (const thrift::Truncated&) {
      require(size == next_read && (next_read *= 8) <= kMaxHeaderBytes);
    }
  }
  return pages;
}

// The lines of an `OffsetIndex`, end to end.
struct IndexLines {
  std::vector<int64_t> table;
  size_t dictionary_encoded_pages = 0;
};

// For a column chunk that ends at `stop` and has `width` values in each of its rows. Empty if its pages do not.
inline IndexLines index_even_rows(const std::vector<ScannedPage>& pages, int64_t stop, int64_t rows, int64_t width) {
  const size_t entries = pages.size() + 1;
  IndexLines index{std::vector<int64_t>(3 * entries)};
  int64_t *starts = index.table.data(), *first_rows = starts + entries, *is_inside = first_rows + entries, values = 0;
  for (size_t page = 0; page < pages.size(); ++page) {
    starts[page] = pages[page].start, values += pages[page].num_values;
    is_inside[page + 1] = values % width > 0;
    first_rows[page + 1] = values / width + is_inside[page + 1];
    if (pages[page].uses_dictionary) index.dictionary_encoded_pages = page + 1;
  }
  starts[pages.size()] = stop;
  return pages.empty() || values % width || values / width != rows ? IndexLines() : index;
}

}  // namespace xloader
