// Random access to the body of an uncompressed or Snappy page.
#pragma once

#include <vector>

#include "pages/file_reads.h"

namespace xloader {

// The blocks of a page that decompress on their own. Snappy's writers start afresh every 64 KiB of input, but the
// format does not promise it, so one pass over the tags finds where no later copy reaches back.
class SeekTable {
 public:
  struct Block {
    size_t offset;          // In the page as decompressed.
    uint64_t start;         // In the file.
    uint64_t verbatim = 0;  // Where the file holds its bytes as they are, if it does.
  };

  SeekTable(const Input::Read& read, uint64_t start, size_t stored_size, size_t size, bool is_snappy);

  size_t size() const { return blocks_.back().offset; }
  size_t bytes() const { return blocks_.capacity() * sizeof(Block); }
  size_t largest_block() const;
  // The block that holds a byte. Another follows it.
  const Block* block_at(size_t offset) const;

 private:
  void scan(const Input::Read& read, uint64_t start, uint64_t stop, size_t size);

  std::vector<Block> blocks_;  // The last marks the end.
};

// Reads a page through its SeekTable. Keeps the latest block, for the small reads that follow one another.
class SeekReader {
 public:
  // Of bytes that are stored as they are, a small read takes `ahead` at a time.
  SeekReader(const SeekTable& table, Input::Read read, size_t ahead)
      : table_(table), read_(std::move(read)), ahead_(ahead) {}

  void read(size_t offset, size_t size, uint8_t* out);

  uint32_t length_at(size_t offset) {
    uint8_t bytes[4];
    read(offset, sizeof bytes, bytes);
    return load<uint32_t>(bytes);
  }

 private:
  const SeekTable& table_;
  Input::Read read_;
  size_t ahead_;
  Buffer stored_, held_;
  size_t held_start_ = 0, held_stop_ = 0;
};

}  // namespace xloader
