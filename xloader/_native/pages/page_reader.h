// The reader of one column chunk's pages, which gives their levels and values.
#pragma once

#include <memory>

#include "pages/offset_index.h"
#include "pages/ranges.h"
#include "pages/rle.h"
#include "pages/seek_table.h"

namespace xloader {

struct ColumnChunkSpec {
  uint64_t start, stop;  // In the file.
  uint64_t levels;       // Values, nulls and empty lists.
  size_t stored_width, width;
  bool is_snappy;
  bool is_list, list_may_be_null, value_may_be_null;
  size_t list_size = 0;  // Of a fixed-size list, which has no offsets.
  std::function<void(Span stored, uint8_t* out, size_t size)> decompress = nullptr;  // For any other codec.

  // The definition levels of a list that has an item, and of a value that is not null.
  uint8_t item_level() const { return is_list + list_may_be_null; }
  uint8_t value_level() const { return item_level() + value_may_be_null; }
};

// Without an offset index, it reads every page from the start. With one, it reads only the pages that it is sent to.
class PageReader {
 public:
  PageReader(Input::Read read, const ColumnChunkSpec& spec, OffsetIndex index, const Ranges& wanted, bool verify,
             size_t max_page_bytes);

  // Goes to the page in which `row` begins, if that lies ahead, and returns the first row that begins there.
  std::optional<size_t> seek_to_page_of(size_t row);

  // Whether the row that was read last may have more levels.
  bool may_continue() const { return left_in_page_ || !index_ || index_.begins_inside_row[next_page_]; }

  bool is_at_page_end() const { return !left_in_page_; }

  // Reads up to `max_count` levels of one page, and returns how many: 0 at the chunk's end.
  // At a page's end, its values must have been read or skipped.
  size_t read_levels(uint8_t* repetitions, uint8_t* definitions, size_t max_count);

  template <typename T>
  void read_values(T* out, size_t count) {
    if (uses_dictionary_) return indices_.read(LookupTable<T>{dictionary_.data(), dictionary_size_}, out, count);
    if (sparse_) return read_sparse(reinterpret_cast<uint8_t*>(out), count * sizeof(T));
    std::memcpy(out, plain_.take(count * sizeof(T)).data, count * sizeof(T));
  }

  void skip_values(size_t count);

 private:
  // A large plain page of which few rows are wanted. Their values are read from the file one range at a time.
  struct SparsePage {
    SparsePage(SeekTable made, const Input::Read& read);
    SeekTable table;
    SeekReader reader;
    size_t offset = 0;
  };

  void read_next_page();
  void read_indexed_page();
  void load_dictionary();
  PageHeader read_header(Input& input, uint64_t stop);
  Span read_body(Input& input, const PageHeader& header) const;
  bool suits_sparse(const PageHeader& header) const;
  Span start_sparse(const PageHeader& header);
  void read_sparse(uint8_t* out, size_t size);
  Span decompress(const PageHeader& header, Span stored, Buffer& into) const;
  void read_dictionary(const PageHeader& header, Span stored);
  void start_data_page(const PageHeader& header, Span stored);
  void start_decoders(const PageHeader& header, Span levels, Span body);

  Input::Read read_;
  ColumnChunkSpec spec_;
  OffsetIndex index_;
  const Ranges& wanted_;
  Input input_;
  bool verify_;
  size_t max_page_bytes_;
  size_t page_bytes_ = 0, next_page_ = 0;
  uint64_t left_in_chunk_, left_in_page_ = 0;
  Buffer page_, dictionary_;
  size_t dictionary_size_ = 0;
  RleDecoder repetitions_, definitions_, indices_;
  Cursor plain_;
  std::unique_ptr<SparsePage> sparse_;
  bool uses_dictionary_ = false;
};

}  // namespace xloader
