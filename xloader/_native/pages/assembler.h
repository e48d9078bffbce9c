// Builds Arrow arrays of numbers, or of lists of numbers, from a column chunk's levels and values.
#pragma once

#include "common/builders.h"
#include "pages/pager.h"

namespace xloader {

class Assembler {
 public:
  Assembler(Pager pager, const ChunkSpec& spec, size_t group_rows)
      : pager_(std::move(pager)), spec_(spec), group_rows_(group_rows) {}

  // The rows of `ranges`, which lie after those read before.
  Column read(const RowRanges& ranges);

 private:
  static constexpr size_t kBlock = 2048;

  struct Items {
    ArrayBuilder level{false};
    BufferBuilder<uint8_t> values;
  };

  // Whether any levels are left, which are then in the block from `next_` on.
  bool has_levels();
  bool row_continues() { return (next_ < end_ || pager_.may_continue()) && has_levels() && repetitions_[next_]; }
  void go_to(size_t row);
  void skip_items(size_t stop);
  void read_flat(size_t rows, Items& items);
  void read_lists(size_t rows, ArrayBuilder& lists, Items& items);
  void add_null_list(ArrayBuilder& lists, Items& items);
  void settle();
  void take_items(size_t stop, Items& items);
  template <typename T>
  void take_values(size_t stop, Items& items);

  Pager pager_;
  // Values that have their room but are not read yet. One long read can go from the file straight there.
  size_t owed_ = 0;
  void* owed_end_ = nullptr;
  ChunkSpec spec_;
  size_t group_rows_, row_ = 0;
  uint8_t repetitions_[kBlock], definitions_[kBlock];
  size_t next_ = 0, end_ = 0;
  bool all_are_values_ = true;
};

}  // namespace xloader
