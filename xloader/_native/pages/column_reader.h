// The reader of one column chunk of numbers, or of lists of numbers. It builds Arrow arrays from levels and values.
#pragma once

#include "common/builders.h"
#include "pages/page_reader.h"

namespace xloader {

class ColumnReader {
 public:
  ColumnReader(PageReader pages, const ColumnChunkSpec& spec, size_t group_rows)
      : pages_(std::move(pages)), spec_(spec), group_rows_(group_rows) {}

  // The rows of `ranges`, which lie after those read before.
  Column read(const Ranges& ranges);

 private:
  static constexpr size_t kBlock = 2048;

  struct Items {
    ArrayBuilder array{false};
    BufferBuilder<uint8_t> values;
  };

  // Whether any levels are left, which are then in the block from `next_` on.
  bool has_levels();
  bool has_null_items() const;
  bool row_continues() { return (next_ < end_ || pages_.may_continue()) && has_levels() && repetitions_[next_]; }
  void seek_to_row(size_t row);
  void skip_items(size_t stop);
  void read_flat(size_t rows, Items& items);
  void read_lists(size_t rows, ArrayBuilder& lists, Items& items);
  void add_null_list(ArrayBuilder& lists, Items& items);
  void read_deferred_values();
  void take_items(size_t stop, Items& items);
  template <typename T>
  void take_values(size_t stop, Items& items);

  PageReader pages_;
  // Deferred values have their room but are not read yet. One long read can go from the file straight there.
  size_t deferred_count_ = 0;
  void* deferred_end_ = nullptr;
  ColumnChunkSpec spec_;
  size_t group_rows_, row_ = 0;
  uint8_t repetitions_[kBlock], definitions_[kBlock];
  size_t next_ = 0, end_ = 0;
  bool all_are_values_ = true;
  bool items_are_values_ = false;  // Also true where the only other levels are lists without items.
};

}  // namespace xloader
