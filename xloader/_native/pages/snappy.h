// Snappy's raw format, the default of most Parquet writers. pyarrow's own decoder would take the GIL for each page.
#pragma once

#include <algorithm>
#include <array>

#include "pages/declined.h"

namespace xloader {

constexpr size_t kMaxExpansion = 32;  // The longest copy gives 64 bytes for 3.

// A literal, whose bytes follow its tag, or a copy of earlier output.
struct SnappyElement {
  static constexpr size_t kMaxTagBytes = 5;

  bool is_copy;
  size_t tag_bytes, length, back = 0;

  XLOADER_INLINE explicit SnappyElement(const uint8_t* at) {
    const uint32_t tag = *at, after = load<uint32_t>(at + 1), kind = tag & 3;
    is_copy = kind, tag_bytes = 1, length = (tag >> 2) + 1;
    if (kind) {
      back = kind == 1 ? (tag >> 5 << 8 | (after & 0xff)) : kind == 2 ? after & 0xffff : after;
      length = kind == 1 ? (tag >> 2 & 7) + 4 : length;
      tag_bytes += kind == 3 ? 4 : kind;
    } else if (length > 60) {
      size_t extra = length - 60;
      length = size_t{after & UINT32_MAX >> (32 - 8 * extra)} + 1;
      tag_bytes += extra;
    }
  }
};

// Decodes the short elements that numbers and text mostly have, and stops before any other or near either end.
// Which kind comes next is too hard to predict, so each turn takes a literal, perhaps of no bytes, and a copy.
XLOADER_INLINE void decode_short_elements(const uint8_t*& at, const uint8_t* end, uint8_t* out, size_t& done,
                                          size_t size) {
  constexpr size_t kShort = 16;
  // For the tag of a copy: its length, and above that the high bits of its distance. Other tags get too long a length.
  static constexpr auto kCopies = [] {
    std::array<uint32_t, 256> copies{};
    for (uint32_t tag = 0; tag < 256; ++tag) {
      copies[tag] = (tag & 3) == 1 ? (tag >> 2 & 7) + 4 + (tag >> 5 << 16) : (tag & 3) == 2 ? (tag >> 2) + 1 : 0xff;
    }
    return copies;
  }();
  if (end - at <= static_cast<ptrdiff_t>(2 * kShort) || size - done <= 2 * kShort) return;
  const uint8_t* const last_tag = end - 2 * kShort;
  const size_t last_place = size - 2 * kShort;
  // A copy is loaded along with the next tag, since the wait for each tag is what bounds the speed.
  for (uint32_t tag = *at; at < last_tag && done < last_place;) {
    const uint32_t is_literal = static_cast<uint32_t>((static_cast<int32_t>(tag & 3) - 1) >> 2);
    const size_t skipped = ((tag >> 2) + 2) & is_literal, literal = ((tag >> 2) + 1) & is_literal;
    if (literal > kShort) return;
    std::memcpy(out + done, at + 1, kShort);
    const uint32_t word = load<uint32_t>(at + skipped), kind = word & 3, copy = kCopies[word & 0xff];
    at += skipped, done += literal;
    const size_t length = copy & 0xff, back = (copy >> 8) + (word >> 8 & ~(~0u << 8 * kind));
    if (length > kShort || back < length || back > done) return;
    std::memmove(out + done, out + done - back, kShort);
    at += 1 + kind, done += length;
    tag = word >> 8 >> 8 * kind & 0xff;
  }
}

// Fills exactly `size` bytes, from all of `elements` or as a prefix of what they give. Short copies move a fixed
// number, so `kPadding` bytes after `out` are overwritten too.
template <bool kIsPrefix = false>
void decode_elements(Span elements, uint8_t* const out, size_t size) {
  const uint8_t *at = elements.data, *const end = elements.end();
  for (size_t done = 0; done < size;) {
    decode_short_elements(at, end, out, done, size);
    require(at < end);
    const SnappyElement element(at);
    const size_t length = kIsPrefix ? std::min(element.length, size - done) : element.length;
    at += element.tag_bytes;
    uint8_t* to = out + done;
    if (!element.is_copy) {
      require(at <= end && length <= static_cast<size_t>(end - at) && length <= size - done);
      length <= 16 ? std::memcpy(to, at, 16) : std::memcpy(to, at, length);
      at += length;
    } else {
      require(element.back - 1 < done && length <= size - done);
      const uint8_t* from = to - element.back;
      if (element.back >= 8) {
        for (size_t i = 0; i < length; i += 8) std::memcpy(to + i, from + i, 8);
      } else {
        for (size_t i = 0; i < length; ++i) to[i] = from[i];
      }
    }
    done += length;
  }
  require(kIsPrefix ? at <= end : at == end);
}

template <bool kIsPrefix = false>
void snappy_decompress(Span stored, uint8_t* out, size_t size) {
  Cursor bytes(stored);
  uint64_t claimed = bytes.varint();
  require(kIsPrefix ? claimed >= size : claimed == size);
  decode_elements<kIsPrefix>(bytes.rest(), out, size);
}

}  // namespace xloader
