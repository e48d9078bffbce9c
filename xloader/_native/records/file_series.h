// Small plain files as one stream of records.
#pragma once

#include "common/file_part.h"
#include "records/framing.h"

namespace xloader {

// Each read gives a whole file, so it must have room for one. The stream ends before a file that has changed, or that
// has not the `rows` that it should.
struct FileSeries {
  std::vector<FilePart> files;
  std::vector<int64_t> rows;
  size_t next = 0;

  size_t read(uint8_t* into, size_t room) {
    while (next < files.size()) {
      const auto size = static_cast<size_t>(files[next].stop);
      if (size > room || !files[next].read(into) || count_records({into, size}) != rows.at(next)) break;
      ++next;
      if (size) return size;
    }
    return 0;
  }
};

}  // namespace xloader
