// Parquet's encoding of levels and dictionary indices: runs that either repeat one number or pack several.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "pages/cursor.h"

namespace xloader {

// Each number is handed out as its entry in a table: a dictionary's value, or for a level the number itself.
template <typename T>
struct Table {
  const uint8_t* entries;
  size_t size;

  XLOADER_INLINE T operator[](size_t index) const {
    require(index < size);
    return load<T>(entries + index * sizeof(T));
  }
};

class Runs {
 public:
  static constexpr unsigned kMaxBits = 24;  // Writers give up on a dictionary long before it is that large.

  Runs() = default;
  Runs(Span bytes, unsigned bits) : bytes_(bytes), bits_(bits) { require(bits <= kMaxBits); }

  template <typename T>
  void read(Table<T> table, T* out, size_t count) {
    while (count) {
      if (!left_) start_run();
      auto taken = static_cast<size_t>(std::min<uint64_t>(count, left_));
      if (packed_) {
        read_packed(table, out, taken);
      } else {
        std::fill_n(out, taken, table[repeated_]);
      }
      out += taken, count -= taken, left_ -= taken;
    }
  }

  void skip(size_t count) {
    while (count) {
      if (!left_) start_run();
      auto taken = static_cast<size_t>(std::min<uint64_t>(count, left_));
      place_ += taken, count -= taken, left_ -= taken;
    }
  }

 private:
  static XLOADER_INLINE uint32_t number_at(const uint8_t* packed, size_t index, unsigned bits) {
    return load<uint32_t>(packed + index * bits / 8) >> index * bits % 8 & ((uint32_t{1} << bits) - 1);
  }

  // With the width a constant, the shifts within a group of eight are constants too.
  template <typename T, unsigned kBits, size_t... kIndex>
  static XLOADER_INLINE void unpack_group(const uint8_t* packed, Table<T> table, T* out,
                                          std::index_sequence<kIndex...>) {
    ((out[kIndex] = table[number_at(packed, kIndex, kBits)]), ...);
  }

  template <typename T, unsigned kBits>
  static void unpack_groups(const uint8_t* packed, size_t groups, Table<T> table, T* out) {
    for (; groups; --groups, packed += kBits, out += 8) {
      unpack_group<T, kBits>(packed, table, out, std::make_index_sequence<8>());
    }
  }

  template <typename T, unsigned... kBits>
  static constexpr auto unpackers(std::integer_sequence<unsigned, kBits...>) {
    return std::array{&unpack_groups<T, kBits>...};
  }

  template <typename T>
  void read_packed(Table<T> table, T* out, size_t count) {
    constexpr unsigned kWidest = std::min<unsigned>(kMaxBits, sizeof(T) == 1 ? 2 : kMaxBits);
    static constexpr auto kUnpackers = unpackers<T>(std::make_integer_sequence<unsigned, kWidest + 1>());
    require(bits_ <= kWidest);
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
      packed_ = bytes_.take(length * bits_).data;
      left_ = length * 8, place_ = 0;
    } else {
      size_t size = (bits_ + 7) / 8;
      repeated_ = load<uint32_t>(bytes_.take(size).data) & ((uint32_t{1} << 8 * size) - 1);
      left_ = length, packed_ = nullptr;
    }
  }

  Cursor bytes_;
  unsigned bits_ = 0;
  uint64_t left_ = 0;
  const uint8_t* packed_ = nullptr;
  size_t place_ = 0;
  uint32_t repeated_ = 0;
};

// Calls `visit(number, repeats)` for the first `count` numbers, of any width. Returns the bytes that their runs claim.
template <typename Visit>
size_t visit_runs(Span stored, unsigned bits, size_t count, Visit visit) {
  require(bits <= 32);
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  Cursor bytes(stored);
  size_t left_out = 0;
  while (count) {
    uint64_t header = bytes.varint(), length = header >> 1;
    require(length <= UINT32_MAX);
    auto given = static_cast<size_t>(std::min<uint64_t>(count, header & 1 ? 8 * length : length));
    if (header & 1) {
      // Some writers leave out the bytes of a last group that no number uses.
      Span packed = bytes.take(std::min<uint64_t>(length * bits, bytes.left()));
      left_out = static_cast<size_t>(length * bits - packed.size);
      require(uint64_t{given} * bits <= 8 * uint64_t{packed.size});
      for (uint64_t i = 0; i < given; ++i) visit(load<uint64_t>(packed.data + i * bits / 8) >> i * bits % 8 & mask, 1);
    } else {
      visit(load<uint64_t>(bytes.take((bits + 7) / 8).data) & ((uint64_t{1} << (bits + 7) / 8 * 8) - 1), given);
    }
    count -= given;
  }
  return stored.size - bytes.left() + left_out;
}

}  // namespace xloader
