// A page's header, in Thrift's compact protocol. Fields go by their numbers in parquet.thrift.
#pragma once

#include <optional>

#include "pages/cursor.h"

namespace xloader {

enum PageType { kDataPage = 0, kDictionaryPage = 2, kDataPageV2 = 3 };
enum Encoding { kPlain = 0, kPlainDictionary = 2, kRle = 3, kRleDictionary = 8 };

// The integers and booleans of one struct.
class ThriftStruct {
 public:
  // Calls `read_inner(number)` at each struct inside it.
  template <typename ReadInner>
  void read(Cursor& bytes, ReadInner read_inner) {
    enum { kTrue = 1, kFalse = 2, kInt32 = 5, kInt64 = 6, kBinary = 8, kStruct = 12 };
    unsigned number = 0;
    while (uint8_t tag = bytes.byte()) {
      number += tag >> 4;
      require(tag >> 4 && number < kMaxFields);
      unsigned kind = tag & 15;
      if (kind == kInt32 || kind == kInt64) {
        fields_[number] = bytes.zigzag();
      } else if (kind == kTrue || kind == kFalse) {
        fields_[number] = kind == kTrue;
      } else if (kind == kBinary) {
        bytes.take(bytes.varint());
      } else {
        require(kind == kStruct);
        read_inner(number);
      }
    }
  }

  std::optional<int64_t> optional(unsigned number) const { return fields_[number]; }

  // A field that must be there, and be a size, a count or a choice.
  size_t operator[](unsigned number) const {
    require(fields_[number] && *fields_[number] >= 0 && *fields_[number] <= INT32_MAX);
    return static_cast<size_t>(*fields_[number]);
  }

 private:
  static constexpr unsigned kMaxFields = 16;
  std::optional<int64_t> fields_[kMaxFields];
};

struct PageHeader {
  size_t type, size, stored_size, values, encoding;
  std::optional<int64_t> checksum;
  // A version 2 page starts with its levels, which are never compressed.
  size_t repetition_bytes = 0, definition_bytes = 0;
  bool is_compressed = true;
  bool repetitions_are_runs = true, definitions_are_runs = true;

  explicit PageHeader(Cursor& bytes) {
    ThriftStruct page, detail;
    unsigned detail_number = 0;
    page.read(bytes, [&](unsigned number) {
      require(!detail_number);
      detail_number = number;
      detail.read(bytes, [&](unsigned) { ThriftStruct().read(bytes, [](unsigned) { require(false); }); });
    });
    type = page[1], size = page[2], stored_size = page[3], checksum = page.optional(4);
    values = detail[1], encoding = detail[type == kDataPageV2 ? 4 : 2];
    if (type == kDataPage) {
      require(detail_number == 5);
      definitions_are_runs = detail[3] == kRle, repetitions_are_runs = detail[4] == kRle;
    } else if (type == kDataPageV2) {
      require(detail_number == 8);
      definition_bytes = detail[5], repetition_bytes = detail[6], is_compressed = detail.optional(7).value_or(true);
    } else {
      require(type == kDictionaryPage && detail_number == 7);
    }
  }
};

}  // namespace xloader
