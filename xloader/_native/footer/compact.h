// Steps through Thrift's compact protocol, building nothing.
#pragma once

#include <array>
#include <stdexcept>

#include "common/cursor.h"

namespace xloader {

struct Unfinished : std::invalid_argument {
  Unfinished() : std::invalid_argument("a value in it does not end") {}
};

class Compact : BasicCursor<Unfinished> {
 public:
  enum Kind { kTrue = 1, kFalse, kByte, kInt16, kInt32, kInt64, kDouble, kBinary, kList, kSet, kMap, kStruct, kUuid };

  explicit Compact(Span bytes) : BasicCursor(bytes) {}

  static void expect(bool condition, const char* otherwise) {
    if (!condition) throw std::invalid_argument(otherwise);
  }

  int64_t integer() { return zigzag(); }
  Span binary() { return take(varint()); }

  // Reads a struct. `read(number, kind)` returns whether it has read that field; the others are skipped.
  template <typename Read>
  void fields(Read read) {
    expect(++depth_ < kDeepest, "it is nested too deeply");
    int64_t number = 0;
    while (uint8_t tag = byte()) {
      number = tag >> 4 ? number + (tag >> 4) : static_cast<int16_t>(integer());
      unsigned kind = tag & 15;
      if (kind != kTrue && kind != kFalse && !read(number, kind)) skip(kind);  // A field's tag holds its boolean.
    }
    --depth_;
  }

  // Reads a struct, and gives the integers among its first fields, with 0 for any other.
  template <size_t kCount>
  std::array<int64_t, kCount> integers() {
    std::array<int64_t, kCount> found{};
    fields([&](int64_t number, unsigned kind) {
      if (number < 1 || number > int64_t{kCount} || (kind != kInt32 && kind != kInt64)) return false;
      found[static_cast<size_t>(number - 1)] = integer();
      return true;
    });
    return found;
  }

  // Reads a list whose items must be of `kind`, by a call of `read()` for each.
  template <typename Read>
  void items(unsigned kind, Read read) {
    auto [count, found] = list_header();
    expect(!count || found == kind || (kind == kInt32 && found == kInt16), "a list holds the wrong type");
    while (count--) read();
  }

  Span skip(unsigned kind) {
    Span before = rest();
    switch (kind) {
      case kTrue: case kFalse: case kByte: take(1); break;
      case kInt16: case kInt32: case kInt64: varint(); break;
      case kDouble: take(8); break;
      case kUuid: take(16); break;
      case kBinary: binary(); break;
      case kStruct: fields([](int64_t, unsigned) { return false; }); break;
      case kList: case kSet: case kMap: skip_collection(kind); break;
      default: expect(false, "a field is of no known type");
    }
    return {before.data, before.size - left()};
  }

 private:
  static constexpr int kDeepest = 64;

  struct ListHeader {
    uint64_t count;
    unsigned kind;
  };

  ListHeader list_header() {
    unsigned tag = byte();
    return {tag >> 4 == 15 ? varint() : tag >> 4, tag & 15};
  }

  // Each item takes a byte or more, so a false count soon meets the end.
  void skip_collection(unsigned kind) {
    expect(++depth_ < kDeepest, "it is nested too deeply");
    if (kind != kMap) {
      for (auto [count, item] = list_header(); count; --count) skip(item);
    } else if (uint64_t count = varint()) {
      for (unsigned kinds = byte(); count; --count) skip(kinds >> 4), skip(kinds & 15);
    }
    --depth_;
  }

  int depth_ = 0;
};

}  // namespace xloader
