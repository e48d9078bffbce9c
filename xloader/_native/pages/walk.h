// Lists a column chunk's pages, from their headers alone.
#pragma once

#include <vector>

#include "pages/header.h"
#include "pages/reading.h"

namespace xloader {

struct WalkedPage {
  int64_t start, values, encoding;
};

// The data pages between two places, of which only the first page may be a dictionary.
inline std::vector<WalkedPage> walk_pages(const Input::Read& read, uint64_t start, uint64_t stop) {
  constexpr size_t kFirstRead = 128, kLongestHeader = 16 << 20;  // Only statistics of long values make one long.
  std::vector<WalkedPage> pages;
  Buffer buffer;
  size_t most = kFirstRead;
  for (uint64_t place = start; place < stop;) {
    auto size = static_cast<size_t>(std::min<uint64_t>(most, stop - place));
    Cursor bytes(read_span(read, place, size, buffer));
    std::optional<PageHeader> header;
    try {
      header.emplace(bytes);
    } catch (const Declined&) {
      require(size == most && (most *= 8) <= kLongestHeader);
      continue;
    }
    require(header->type != kDictionaryPage || place == start);
    if (header->type != kDictionaryPage) {
      pages.push_back({static_cast<int64_t>(place), static_cast<int64_t>(header->values),
                       static_cast<int64_t>(header->encoding)});
    }
    size_t header_bytes = size - bytes.left();
    place += header_bytes + header->stored_size;
    require(place <= stop);
    most = std::max(kFirstRead, 2 * header_bytes);
  }
  return pages;
}

}  // namespace xloader
