// Turns the pages of one column chunk, and gives their levels and values.
#pragma once

#include "common/input.h"
#include "pages/header.h"
#include "pages/runs.h"

namespace xloader {

struct ChunkSpec {
  uint64_t start, stop;  // In the file.
  uint64_t levels;       // Values, nulls and empty lists.
  size_t stored_width, width;
  bool is_snappy;
  bool is_list, list_may_be_null, value_may_be_null;

  // The definition levels of a list that has an item, and of a value that is not null.
  uint8_t item_level() const { return is_list + list_may_be_null; }
  uint8_t value_level() const { return item_level() + value_may_be_null; }
};

class Pager {
 public:
  Pager(int descriptor, const ChunkSpec& spec, bool verify, size_t largest_page);

  // Reads up to `most` levels of one page, and returns how many: 0 at the chunk's end.
  // The values of the levels before must have been read.
  size_t read_levels(uint8_t* repetitions, uint8_t* definitions, size_t most);

  template <typename T>
  void read_values(T* out, size_t count) {
    if (is_indexed_) return indices_.read(Table<T>{dictionary_.data(), dictionary_size_}, out, count);
    std::memcpy(out, plain_.take(count * sizeof(T)).data, count * sizeof(T));
  }

 private:
  void turn_page();
  Span expand(const PageHeader& header, Span stored, Buffer& into) const;
  void read_dictionary(const PageHeader& header, Span stored);
  void start_data(const PageHeader& header, Span stored);

  ChunkSpec spec_;
  Input input_;
  bool verify_;
  size_t largest_page_;
  size_t page_bytes_ = 0;
  uint64_t left_in_chunk_, left_in_page_ = 0;
  Buffer page_, dictionary_;
  size_t dictionary_size_ = 0;
  Runs repetitions_, definitions_, indices_;
  Cursor plain_;
  bool is_indexed_ = false;
};

}  // namespace xloader
