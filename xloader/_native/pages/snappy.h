// Snappy's raw format, the default of most Parquet writers. pyarrow's own decoder would take the GIL for each page.
#pragma once

#include "pages/cursor.h"

namespace xloader {

// Fills exactly `size` bytes. Short copies move a fixed number, so `kPadding` bytes after `out` are overwritten too.
inline void unsnappy(Span stored, uint8_t* const out, size_t size) {
  Cursor preamble(stored);
  require(preamble.varint() == size);
  const uint8_t *at = preamble.rest().data, *const end = stored.end();
  for (size_t done = 0; done < size;) {
    require(at < end);
    const uint32_t tag = *at++, after = load<uint32_t>(at), kind = tag & 3;
    uint8_t* to = out + done;
    size_t length = (tag >> 2) + 1;
    if (kind == 0) {
      if (length > 60) {
        size_t extra = length - 60;
        length = size_t{after & UINT32_MAX >> (32 - 8 * extra)} + 1;
        at += extra;
      }
      require(at <= end && length <= static_cast<size_t>(end - at) && length <= size - done);
      length <= 16 ? std::memcpy(to, at, 16) : std::memcpy(to, at, length);
      at += length;
    } else {
      size_t back = kind == 1 ? (tag >> 5 << 8 | (after & 0xff)) : kind == 2 ? after & 0xffff : after;
      length = kind == 1 ? (tag >> 2 & 7) + 4 : length;
      at += kind == 3 ? 4 : kind;
      require(back - 1 < done && length <= size - done);
      const uint8_t* from = to - back;
      if (back >= 8) {
        for (size_t i = 0; i < length; i += 8) std::memcpy(to + i, from + i, 8);
      } else {
        for (size_t i = 0; i < length; ++i) to[i] = from[i];
      }
    }
    done += length;
  }
  require(at == end);
}

}  // namespace xloader
