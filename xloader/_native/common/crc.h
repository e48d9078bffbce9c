// 32-bit cyclic checksums by tables. One in progress is a polynomial, with the constant term in its highest bit.
#pragma once

#include "common/bytes.h"

namespace xloader {

// Moves a state past a fixed number of zero bytes, by a table for each of its own bytes.
class CrcAdvance {
 public:
  CrcAdvance(uint32_t polynomial, size_t bytes) {
    auto times_x = [polynomial](uint32_t state) { return state >> 1 ^ (state & 1 ? polynomial : 0); };
    uint32_t image = 0x80000000;
    for (size_t i = 0; i < 8 * bytes; ++i) image = times_x(image);
    for (int bit = 31; bit >= 0; --bit, image = times_x(image)) {
      for (unsigned byte = 0; byte < 256; ++byte) {
        if (byte >> bit % 8 & 1) tables_[bit / 8][byte] ^= image;
      }
    }
  }

  uint32_t operator()(uint32_t state) const {
    return tables_[0][state & 255] ^ tables_[1][state >> 8 & 255] ^ tables_[2][state >> 16 & 255] ^
           tables_[3][state >> 24];
  }

 private:
  uint32_t tables_[4][256] = {};
};

class PortableCrc {
 public:
  explicit PortableCrc(uint32_t polynomial)
      : past_one_(polynomial, 1), past_four_(polynomial, 4), past_eight_(polynomial, 8) {}

  uint32_t operator()(Span bytes) const {
    uint32_t state = UINT32_MAX;
    const uint8_t* at = bytes.data;
    for (; bytes.end() - at >= 8; at += 8) {
      state = past_eight_(state ^ load<uint32_t>(at)) ^ past_four_(load<uint32_t>(at + 4));
    }
    for (; at < bytes.end(); ++at) state = past_one_(state ^ *at);
    return ~state;
  }

 private:
  CrcAdvance past_one_, past_four_, past_eight_;
};

}  // namespace xloader
