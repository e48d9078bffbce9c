// Lookup tables for the prefix codes of deflate (RFC 1951).
#pragma once

#include <algorithm>

#include "common/bytes.h"

namespace xloader {

// A table's entry: from its lowest byte up, the bits that it takes in all, those of the code alone with the flags, and
// a value. The bits after the code are added to that value.
constexpr uint32_t kLiteral = 1 << 15, kSubtable = 1 << 14, kEndOfBlock = 1 << 13, kInvalid = 1 << 12;
constexpr unsigned kMaxCodeBits = 15;

XLOADER_INLINE uint64_t low_bits(uint64_t bits, unsigned count) { return bits & ((uint64_t{1} << count) - 1); }

XLOADER_INLINE size_t value_of(uint32_t entry, uint64_t bits) {
  return (entry >> 16) + static_cast<size_t>(low_bits(bits, entry & 63) >> (entry >> 8 & 15));
}

// Codes of up to `kBits` take one look, and longer ones a second.
template <unsigned kBits, size_t kSymbols>
class HuffmanTable {
 public:
  XLOADER_INLINE uint32_t first(uint64_t bits) const { return entries_[low_bits(bits, kBits)]; }
  // `bits` are those after the first `kBits`.
  XLOADER_INLINE uint32_t second(uint32_t link, uint64_t bits) const {
    return entries_[(link >> 16) + low_bits(bits, link >> 8 & 15)];
  }

  // `meaning` gives a symbol's entry, without its code. Returns false if the lengths make no prefix code.
  template <typename Meaning>
  bool build(const uint8_t* lengths, size_t count, Meaning meaning) {
    unsigned counts[kMaxCodeBits + 1] = {}, next_code[kMaxCodeBits + 1], code = 0, longest = 0;
    for (size_t symbol = 0; symbol < count; ++symbol) ++counts[lengths[symbol]];
    for (unsigned length = 1; length <= kMaxCodeBits; ++length) {
      next_code[length] = code *= 2;
      code += counts[length];
      if (counts[length]) longest = length;
    }
    // Only a code of one symbol, or of none, may leave some bits without a meaning.
    if (code > 1u << kMaxCodeBits || (code < 1u << kMaxCodeBits && longest > 1)) return false;
    if (longest <= 1 || longest > kBits) std::fill_n(entries_, 1 << kBits, kInvalid | 1);
    const unsigned extra = longest > kBits ? longest - kBits : 0;
    uint32_t used = 1 << kBits;
    for (size_t symbol = 0; symbol < count; ++symbol) {
      unsigned length = lengths[symbol];
      if (!length) continue;
      uint32_t bits = reversed(next_code[length]++) >> (16 - length), *table = entries_, size = 1 << kBits;
      if (length > kBits) {
        uint32_t& link = entries_[low_bits(bits, kBits)];
        size = 1 << extra;
        if (!(link & kSubtable)) link = ((used += size) - size) << 16 | kSubtable | extra << 8 | kBits;
        table += link >> 16;
        bits >>= kBits;
        length -= kBits;
      }
      const uint32_t entry = meaning(static_cast<uint32_t>(symbol)) + (length << 8 | length);
      for (; bits < size; bits += 1 << length) table[bits] = entry;
    }
    return true;
  }

 private:
  static uint32_t reversed(uint32_t bits) {
    bits = (bits & 0x5555) << 1 | (bits >> 1 & 0x5555);
    bits = (bits & 0x3333) << 2 | (bits >> 2 & 0x3333);
    bits = (bits & 0x0f0f) << 4 | (bits >> 4 & 0x0f0f);
    return (bits & 0xff) << 8 | bits >> 8;
  }

  // In a complete code, a subtable serves at least two symbols.
  uint32_t entries_[(1 << kBits) + (kSymbols / 2 << (kMaxCodeBits - kBits))];
};

}  // namespace xloader
