// What a reader needs of a Parquet footer. Fields go by their numbers in parquet.thrift.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "footer/compact.h"

namespace xloader {

struct Group {
  int64_t rows, bytes;
  Span entries;
};

struct Outline {
  Span columns, notes;  // The schema and the key-value metadata, as stored.
  Span writer;
  int64_t rows = 0;
  std::vector<Group> groups;

  explicit Outline(Span footer) {
    Compact in(footer);
    bool has_groups = false;
    in.fields([&](int64_t number, unsigned kind) {
      if (number == 3 && kind == Compact::kInt64) {
        rows = in.integer();
        return true;
      }
      if (number == 6 && kind == Compact::kBinary) {
        writer = in.binary();
        return true;
      }
      if (kind != Compact::kList) return false;
      if (number == 4) {
        has_groups = true;
        groups.clear();
        in.items(Compact::kStruct, [&] { groups.push_back(read_group(in)); });
      } else if (number == 2 || number == 5) {
        (number == 2 ? columns : notes) = in.skip(kind);
      } else {
        return false;
      }
      return true;
    });
    Compact::expect(columns.size && has_groups, "it lacks the schema or the row groups");
  }

 private:
  static Group read_group(Compact& in) {
    std::optional<int64_t> rows, bytes;
    Span entries;
    in.fields([&](int64_t number, unsigned kind) {
      if (number == 1 && kind == Compact::kList) {
        entries = in.skip(kind);
      } else if ((number == 2 || number == 3) && kind == Compact::kInt64) {
        (number == 2 ? bytes : rows) = in.integer();
      } else {
        return false;
      }
      return true;
    });
    Compact::expect(rows && bytes && entries.size, "a row group lacks its columns or its size");
    return {*rows, *bytes, entries};
  }
};

// A row group's entry for one column chunk.
class Entry {
 public:
  enum Field { kType = 1, kCodec = 4, kValues, kSize, kStoredSize, kDataStart = 9, kDictionaryStart = 11, kFields };

  uint32_t encodings = 0;  // A bit for each. The highest stands for any that has no bit of its own.
  bool is_elsewhere = false, is_encrypted = false;
  int64_t index_start = 0, index_size = 0;  // Of the offset index.
  int64_t indexed_pages = -1;               // The data pages that use the dictionary, if the entry counts them.
  int64_t value_bytes = -1;                 // Of all text or binary values as decoded, if the entry gives them.

  explicit Entry(Span stored) {
    Compact in(stored);
    in.fields([&](int64_t number, unsigned kind) {
      is_encrypted |= number == 8 && kind == Compact::kStruct;
      if (number == 1 && kind == Compact::kBinary) {
        is_elsewhere = in.binary().size;
      } else if (number == 3 && kind == Compact::kStruct) {
        read_details(in);
      } else if (number == 4 && kind == Compact::kInt64) {
        index_start = in.integer();
      } else if (number == 5 && kind == Compact::kInt32) {
        index_size = in.integer();
      } else {
        return false;
      }
      return true;
    });
  }

  bool has(Field field) const { return fields_[field].has_value(); }

  int64_t operator[](Field field) const {
    Compact::expect(has(field), "the footer's entry for a column is incomplete");
    return *fields_[field];
  }

  // No checksum covers a footer. A wrong level would pass levels off as values, and a wrong count would drop rows.
  void check_against(int64_t rows, size_t max_repetition, size_t max_definition) const {
    auto fits = [](size_t counted, size_t highest) { return !counted || counted == highest + 1; };
    Compact::expect(fits(repetitions_, max_repetition) && fits(definitions_, max_definition),
                    "the footer's schema and statistics disagree on a column's nulls or nesting");
    Compact::expect(max_repetition || (*this)[kValues] == rows,
                    "the footer gives a column and its row group different numbers of rows");
  }

  // Some writers give 0 as the place of a dictionary that they did not write.
  std::pair<int64_t, int64_t> span() const {
    int64_t start = (*this)[kDataStart], size = (*this)[kStoredSize];
    int64_t dictionary = fields_[kDictionaryStart].value_or(0);
    if (0 < dictionary && dictionary < start) start = dictionary;
    Compact::expect(start >= 0 && size >= 0 && size <= INT64_MAX - start, "the footer puts a column outside the file");
    return {start, start + size};
  }

 private:
  void read_details(Compact& in) {
    in.fields([&](int64_t number, unsigned kind) {
      unsigned declared = number == kType || number == kCodec ? Compact::kInt32 : Compact::kInt64;
      if (number == 2 && kind == Compact::kList) {
        in.items(Compact::kInt32, [&] { encodings |= 1u << std::min<uint64_t>(in.integer(), 31); });
      } else if (number == 13 && kind == Compact::kList) {
        indexed_pages = 0;
        in.items(Compact::kStruct, [&] { read_page_count(in); });
      } else if (number == 16 && kind == Compact::kStruct) {
        read_histograms(in);
      } else if (number > 0 && number < kFields && kind == declared) {
        fields_[number] = in.integer();
      } else {
        return false;
      }
      return true;
    });
  }

  void read_page_count(Compact& in) {
    auto [type, encoding, count] = in.integers<3>();
    if (type != 2 && (encoding == 2 || encoding == 8)) indexed_pages += std::clamp<int64_t>(count, 0, INT32_MAX);
  }

  void read_histograms(Compact& in) {
    in.fields([&](int64_t number, unsigned kind) {
      if (number == 1 && kind == Compact::kInt64) {
        value_bytes = in.integer();
        return true;
      }
      if ((number != 2 && number != 3) || kind != Compact::kList) return false;
      in.items(Compact::kInt64, [&] { in.integer(), ++(number == 2 ? repetitions_ : definitions_); });
      return true;
    });
  }

  std::optional<int64_t> fields_[kFields];
  size_t repetitions_ = 0, definitions_ = 0;  // How many levels the histograms count, if there are any.
};

inline std::vector<Span> structs_of(Span list) {
  std::vector<Span> structs;
  Compact in(list);
  in.items(Compact::kStruct, [&] { structs.push_back(in.skip(Compact::kStruct)); });
  return structs;
}

// An offset index's start, stored size and first row of each page.
inline std::vector<std::array<int64_t, 3>> page_locations(Span index) {
  std::vector<std::array<int64_t, 3>> pages;
  Compact in(index);
  in.fields([&](int64_t number, unsigned kind) {
    if (number != 1 || kind != Compact::kList) return false;
    in.items(Compact::kStruct, [&] { pages.push_back(in.integers<3>()); });
    return true;
  });
  return pages;
}

// An empty row group is never read, so nothing later would find the rows that damage to its count has hidden.
inline void check_if_empty(const Group& group) {
  if (group.rows) return;
  for (Span stored : structs_of(group.entries)) {
    Entry entry(stored);
    Compact::expect(!entry.has(Entry::kValues) || !entry[Entry::kValues], "a row group has values but no rows");
  }
}

}  // namespace xloader
