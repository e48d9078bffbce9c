// The header of a Parquet page, for every decoder, in C++ and in Python. Fields go by their ids in parquet.thrift.
#pragma once

#include <algorithm>
#include <optional>

#include "common/thrift.h"

namespace xloader {

enum PageType { kDataPage = 0, kDictionaryPage = 2, kDataPageV2 = 3 };
enum Encoding { kPlain = 0, kPlainDictionary = 2, kRle = 3, kRleDictionary = 8 };

// Like Arrow, it accepts a page of an unknown type, which then has neither values nor entries.
class PageHeader {
 public:
  size_t type = SIZE_MAX, header_size;
  uint64_t start;                               // Of the page's body, in the file.
  uint64_t uncompressed_size, compressed_size;  // Only claims, which callers hold against their limits.
  std::optional<uint32_t> crc;
  size_t num_values = 0;   // Of a data page, with nulls and empty lists.
  size_t num_entries = 0;  // Of a dictionary page.
  size_t encoding = kPlain;
  // A version 2 page starts with its levels, which are never compressed.
  size_t repetition_bytes = 0, definition_bytes = 0;
  bool is_compressed = true;

  // `stored` starts at `place` in the file. Throws `thrift::Truncated` if it is too short, and another
  // `std::invalid_argument` at damage. With `sizes_only`, it reads on wherever Arrow would, which heeds less damage.
  PageHeader(Span stored, uint64_t place, bool sizes_only = false) {
    thrift::Reader in(stored);
    Fields page, data, dictionary, data_v2;
    bool is_v2_compressed = true;
    in.read_struct([&](int64_t id, unsigned kind) {
      thrift::expect(sizes_only || id > 4 || kind == thrift::kI32, kDamaged);  // Or a damaged CRC would pass for none.
      Fields* inner = id == 5 ? &data : id == 7 ? &dictionary : id == 8 ? &data_v2 : nullptr;
      if (!inner || kind != thrift::kStruct) return page.read(in, id, kind);
      in.read_struct([&](int64_t inner_id, unsigned inner_kind) {
        if (id == 8 && inner_id == 7) is_v2_compressed = inner_kind != thrift::kFalse;
        return inner->read(in, inner_id, inner_kind);
      });
      return true;
    });
    header_size = stored.size - in.left(), start = place + header_size;
    uncompressed_size = page.size(2), compressed_size = page.size(3);
    if (sizes_only) {
      compressed_size &= INT32_MAX;  // Thrift drops the higher bits.
      return;
    }
    type = page.count(1);
    if (page.has(4)) crc = static_cast<uint32_t>(page.values[4]);
    if (type == kDataPage) {
      num_values = data.count(1), encoding = data.count(2);
      definition_encoding_ = data.count(3), repetition_encoding_ = data.count(4);
    } else if (type == kDataPageV2) {
      num_values = data_v2.count(1), encoding = data_v2.count(4);
      definition_bytes = data_v2.count(5), repetition_bytes = data_v2.count(6), is_compressed = is_v2_compressed;
    } else if (type == kDictionaryPage) {
      num_entries = dictionary.count(1), encoding = dictionary.count(2);
    }
  }

  uint64_t stop() const { return start + compressed_size; }
  bool is_data() const { return type == kDataPage || type == kDataPageV2; }
  bool uses_dictionary() const { return is_data() && (encoding == kPlainDictionary || encoding == kRleDictionary); }

  // The bytes before the part that may be compressed.
  size_t level_bytes() const {
    size_t bytes = repetition_bytes + definition_bytes;
    thrift::expect(bytes <= std::min(uncompressed_size, compressed_size), "its levels are longer than the page");
    return bytes;
  }

  // Only the earliest writers bit-packed them. Levels that a column lacks may claim any encoding.
  bool has_rle_levels(size_t max_repetition, size_t max_definition) const {
    return (!max_repetition || repetition_encoding_ == kRle) && (!max_definition || definition_encoding_ == kRle);
  }

 private:
  static constexpr const char* kDamaged = "a page header makes no sense";

  // The 32-bit integers of one struct, by their ids. Those that are asked for are required.
  struct Fields {
    static constexpr int64_t kIds = 7;
    int64_t values[kIds];
    unsigned found = 0;

    bool has(int id) const { return found >> id & 1; }
    bool read(thrift::Reader& in, int64_t id, unsigned kind) {
      if (kind != thrift::kI32 || id < 0 || id >= kIds) return false;
      values[id] = in.read_integer(), found |= 1u << id;
      return true;
    }
    uint64_t size(int id) const {
      thrift::expect(has(id) && values[id] >= 0, kDamaged);
      return static_cast<uint64_t>(values[id]);
    }
    size_t count(int id) const {
      thrift::expect(size(id) <= INT32_MAX, kDamaged);
      return static_cast<size_t>(values[id]);
    }
  };

  size_t repetition_encoding_ = kRle, definition_encoding_ = kRle;
};

// The header of an uncompressed version 2 data page. `details` are the first six fields of its DataPageHeaderV2.
inline std::string write_page_header(int64_t size, const std::array<int64_t, 6>& details) {
  using namespace thrift;
  Writer out;
  out.write_struct([&] {
    out.write_integer(1, kI32, kDataPageV2);
    out.write_integer(2, kI32, size);
    out.write_integer(3, kI32, size);
    out.write_tag(8, kStruct);
    out.write_struct([&] {
      int id = 0;
      for (int64_t value : details) out.write_integer(++id, kI32, value);
      out.write_tag(7, kFalse);
    });
  });
  return std::move(out.bytes);
}

}  // namespace xloader
