// Reads of byte ranges whose sizes are known.
#pragma once

#include "common/input.h"
#include "pages/declined.h"

namespace xloader {

inline void read_exactly(const Input::Read& read, uint64_t place, size_t size, uint8_t* out) {
  while (size) {
    size_t count = read(out, size, place);
    require(count);
    place += count, out += count, size -= count;
  }
}

// Makes room for a span of `size` bytes, and keeps nothing of what the buffer held.
inline uint8_t* reserve_padded(Buffer& buffer, size_t size) {
  if (buffer.capacity() < size + kPadding) buffer = Buffer(size + kPadding);
  return buffer.data();
}

inline Span read_span(const Input::Read& read, uint64_t place, size_t size, Buffer& into) {
  read_exactly(read, place, size, reserve_padded(into, size));
  return {into.data(), size};
}

// Adds the bytes that it reads to `bytes_read`.
inline Input::Read read_counted(int descriptor, uint64_t& bytes_read) {
  return [read = read_descriptor(descriptor), &bytes_read](uint8_t* into, size_t size, uint64_t offset) {
    size_t count = read(into, size, offset);
    bytes_read += count;
    return count;
  };
}

}  // namespace xloader
