// Turns the pages of one column chunk, and gives their levels and values.
#pragma once

#include <memory>

#include "pages/header.h"
#include "pages/map.h"
#include "pages/runs.h"
#include "pages/seek.h"

namespace xloader {

struct ChunkSpec {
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

// Without a map, it turns every page from the chunk's start. With one, it reads only the pages that it is sent to.
class Pager {
 public:
  Pager(Input::Read read, const ChunkSpec& spec, PageMap map, const RowRanges& wanted, bool verify,
        size_t largest_page);

  // Goes to the page in which `row` begins, if that lies ahead, and returns the first row that begins there.
  std::optional<size_t> jump_towards(size_t row);

  // Whether the row that was read last may have more levels.
  bool may_continue() const { return left_in_page_ || !map_ || map_.continues[next_page_]; }

  bool is_at_page_end() const { return !left_in_page_; }

  // Reads up to `most` levels of one page, and returns how many: 0 at the chunk's end.
  // At a page's end, its values must have been read or skipped.
  size_t read_levels(uint8_t* repetitions, uint8_t* definitions, size_t most);

  template <typename T>
  void read_values(T* out, size_t count) {
    if (is_indexed_) return indices_.read(Table<T>{dictionary_.data(), dictionary_size_}, out, count);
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

  void turn_page();
  void turn_mapped_page();
  void load_dictionary();
  PageHeader take_header(Input& input, uint64_t stop);
  Span take_stored(Input& input, const PageHeader& header) const;
  bool suits_sparse(const PageHeader& header) const;
  Span start_sparse(const PageHeader& header, uint64_t start);
  void read_sparse(uint8_t* out, size_t size);
  Span expand(const PageHeader& header, Span stored, Buffer& into) const;
  void read_dictionary(const PageHeader& header, Span stored);
  void start_data(const PageHeader& header, Span stored);
  void start_runs(const PageHeader& header, Span apart, Span body);

  Input::Read read_;
  ChunkSpec spec_;
  PageMap map_;
  const RowRanges& wanted_;
  Input input_;
  bool verify_;
  size_t largest_page_;
  size_t page_bytes_ = 0, next_page_ = 0;
  uint64_t left_in_chunk_, left_in_page_ = 0;
  Buffer page_, dictionary_;
  size_t dictionary_size_ = 0;
  Runs repetitions_, definitions_, indices_;
  Cursor plain_;
  std::unique_ptr<SparsePage> sparse_;
  bool is_indexed_ = false;
};

}  // namespace xloader
