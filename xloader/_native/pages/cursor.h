// Steps through stored bytes, and gives up at anything unexpected.
#pragma once

#include <stdexcept>

#include "common/bytes.h"

namespace xloader {

// The chunk is damaged, or uses something that is not decoded here. Either way Arrow then reads it, and has the say.
struct Declined : std::runtime_error {
  Declined() : std::runtime_error("left to Arrow") {}
};

XLOADER_INLINE void require(bool condition) {
  if (!condition) throw Declined();
}

class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(Span bytes) : at_(bytes.data), end_(bytes.end()) {}

  size_t left() const { return static_cast<size_t>(end_ - at_); }
  Span rest() const { return {at_, left()}; }

  Span take(uint64_t size) {
    require(size <= left());
    at_ += size;
    return {at_ - size, static_cast<size_t>(size)};
  }

  uint8_t byte() { return *take(1).data; }

  uint64_t varint() {
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
      require(shift < 64);
      uint64_t next = byte();
      value |= (next & 0x7f) << shift;
      if (next < 0x80) return value;
    }
  }

 private:
  const uint8_t *at_ = nullptr, *end_ = nullptr;
};

}  // namespace xloader
