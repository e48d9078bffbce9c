// Parquet's RLE/bit-packing hybrid, for levels and dictionary indices: runs that repeat one number or pack several.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "pages/declined.h"

namespace xloader {

// Each number is handed out as its entry in a table: a dictionary's value, or for a level the number itself.
template <typename T>
struct LookupTable {
  const uint8_t* entries;
  size_t size;

  XLOADER_INLINE T operator[](size_t index) const {
    require(index < size);
    return load<T>(entries + index * sizeof(T));
  }
};

// Loads whole words, so `kPadding` bytes after its input must be readable.
class RleDecoder {
 public:
  RleDecoder() = default;
  // Some writers leave out the bytes of a last group that no number uses, which `may_end_early` allows.
  RleDecoder(Span bytes, unsigned bits, bool may_end_early = false)
      : bytes_(bytes), bits_(bits), may_end_early_(may_end_early) {
    require(bits <= 32);
  }

  // The bytes after the last run that was started. Negative if that run ends early.
  int64_t bytes_left() const { return static_cast<int64_t>(bytes_.left()) - static_cast<int64_t>(missing_bytes_); }

  template <typename T>
  void read(LookupTable<T> table, T* out, size_t count) {
    for_each_run(count, [&](size_t taken) {
      if (packed_) {
        read_packed(table, out, taken);
      } else {
        std::fill_n(out, taken, table[repeated_]);
      }
      out += taken;
    });
  }

  void skip(size_t count) {
    for_each_run(count, [&](size_t taken) { place_ += taken; });
  }

  // Calls `visitor(number, repeats)`, so that a long run takes no memory.
  template <typename Visitor>
  void visit(size_t count, Visitor visitor) {
    for_each_run(count, [&](size_t taken) {
      if (!packed_) return visitor(repeated_, taken);
      const size_t first = std::exchange(place_, place_ + taken);
      for (size_t i = first; i < first + taken; ++i) visitor(number_at<uint64_t>(packed_, i, bits_), 1);
    });
  }

 private:
  static constexpr unsigned kMaxTableBits = 24;  // Writers give up on a dictionary long before it is that large.

  // Calls `consume(taken)` with how many of the next `count` numbers each run has.
  template <typename Consume>
  XLOADER_INLINE void for_each_run(size_t count, Consume consume) {
    while (count) {
      if (!left_) start_run();
      auto taken = static_cast<size_t>(std::min<uint64_t>(count, left_));
      consume(taken);
      count -= taken, left_ -= taken;
    }
  }

  // A `Word` must have seven bits to spare.
  template <typename Word = uint32_t>
  static XLOADER_INLINE uint32_t number_at(const uint8_t* packed, size_t index, unsigned bits) {
    return static_cast<uint32_t>(load<Word>(packed + index * bits / 8) >> index * bits % 8 & ((Word{1} << bits) - 1));
  }

  // With the width a constant, the shifts within a group of eight are constants too.
  template <typename T, unsigned kBits, size_t... kIndex>
  static XLOADER_INLINE void unpack_group(const uint8_t* packed, LookupTable<T> table, T* out,
                                          std::index_sequence<kIndex...>) {
    ((out[kIndex] = table[number_at(packed, kIndex, kBits)]), ...);
  }

  template <typename T, unsigned kBits>
  static void unpack_groups(const uint8_t* packed, size_t groups, LookupTable<T> table, T* out) {
    for (; groups; --groups, packed += kBits, out += 8) {
      unpack_group<T, kBits>(packed, table, out, std::make_index_sequence<8>());
    }
  }

  template <typename T, unsigned... kBits>
  static constexpr auto unpackers(std::integer_sequence<unsigned, kBits...>) {
    return std::array{&unpack_groups<T, kBits>...};
  }

  template <typename T>
  void read_packed(LookupTable<T> table, T* out, size_t count) {
    constexpr unsigned kMaxBits = sizeof(T) == 1 ? 2 : kMaxTableBits;
    static constexpr auto kUnpackers = unpackers<T>(std::make_integer_sequence<unsigned, kMaxBits + 1>());
    require(bits_ <= kMaxBits);
    size_t stop = place_ + count;
    for (; place_ < stop && place_ % 8; ++place_) *out++ = table[number_at(packed_, place_, bits_)];
    size_t groups = (stop - place_) / 8;
    kUnpackers[bits_](packed_ + place_ / 8 * bits_, groups, table, out);
    out += 8 * groups, place_ += 8 * groups;
    for (; place_ < stop; ++place_) *out++ = table[number_at(packed_, place_, bits_)];
  }

  void start_run() {
    uint64_t header = bytes_.varint(), length = header >> 1;
    require(length && length <= INT32_MAX);
    if (header & 1) {
      uint64_t size = length * bits_;
      left_ = length * 8, place_ = 0;
      if (may_end_early_ && size > bytes_.left()) {
        missing_bytes_ = size - bytes_.left();
        size = bytes_.left(), left_ = size * 8 / bits_;
      }
      packed_ = bytes_.take(size).data;
    } else {
      size_t size = (bits_ + 7) / 8;
      repeated_ = static_cast<uint32_t>(load<uint32_t>(bytes_.take(size).data) & ((uint64_t{1} << 8 * size) - 1));
      left_ = length, packed_ = nullptr;
    }
  }

  Cursor bytes_;
  unsigned bits_ = 0;
  bool may_end_early_ = false;
  uint64_t left_ = 0, missing_bytes_ = 0;
  const uint8_t* packed_ = nullptr;
  size_t place_ = 0;
  uint32_t repeated_ = 0;
};

// `count` numbers of `bits` bits each, as one bit-packed run.
inline std::string encode_rle(const uint32_t* numbers, size_t count, unsigned bits) {
  require(bits <= 32);
  std::string stored;
  size_t groups = (count + 7) / 8;
  append_varint(stored, groups << 1 | 1);
  size_t place = 8 * stored.size();
  stored.append(groups * bits, '\0');
  for (size_t i = 0; i < count; ++i) {
    for (unsigned bit = 0; bit < bits; ++bit, ++place) {
      stored[place / 8] = static_cast<char>(stored[place / 8] | (numbers[i] >> bit & 1) << place % 8);
    }
  }
  return stored;
}

}  // namespace xloader
