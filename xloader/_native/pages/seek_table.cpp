#include "pages/seek_table.h"

#include "pages/snappy.h"

namespace xloader {
namespace {

constexpr size_t kBlockBytes = 64 << 10;
constexpr size_t kMinPiece = 32, kMaxPiece = 128 << 10;
constexpr size_t kMinSkip = 8 << 10;  // A system call costs as much as copying this.

}  // namespace

SeekTable::SeekTable(const Input::Read& read, uint64_t start, size_t stored_size, size_t size, bool is_snappy) {
  require(start > 0);
  if (is_snappy) {
    scan(read, start, start + stored_size, size);
  } else {
    require(size == stored_size);
    blocks_.push_back({0, start, start});
  }
  blocks_.push_back({size, start + stored_size});
}

void SeekTable::scan(const Input::Read& read, uint64_t start, uint64_t stop, size_t size) {
  Buffer buffer;
  auto piece = static_cast<size_t>(std::min<uint64_t>(kMinPiece, stop - start));
  Cursor preamble(read_span(read, start, piece, buffer));
  require(preamble.varint() == size);
  uint64_t place = start + piece - preamble.left(), held_start = start, held_stop = start + piece;
  for (size_t done = 0, next_block = 0; done < size;) {
    require(place < stop);
    if (place + SnappyElement::kMaxTagBytes > held_stop && held_stop < stop) {
      piece = place > held_stop + kMinSkip ? kMinPiece : std::min(4 * piece, kMaxPiece);
      held_start = place, held_stop = std::min(stop, place + piece);
      read_span(read, place, static_cast<size_t>(held_stop - place), buffer);
    }
    SnappyElement element(buffer.data() + (place - held_start));
    require(element.length <= size - done);
    if (element.is_copy) {
      require(element.back - 1 < done);
      while (blocks_.back().offset > done - element.back) blocks_.pop_back();
      blocks_.back().verbatim = 0;
    } else if (done >= next_block) {
      blocks_.push_back({done, place, place + element.tag_bytes});
      next_block = done - done % kBlockBytes + kBlockBytes;
    } else {
      blocks_.back().verbatim = 0;
    }
    place += element.tag_bytes + (element.is_copy ? 0 : element.length);
    done += element.length;
  }
  require(place == stop);
}

size_t SeekTable::largest_block() const {
  size_t largest = 0;
  for (size_t i = 0; i + 1 < blocks_.size(); ++i) {
    if (!blocks_[i].verbatim) largest = std::max(largest, blocks_[i + 1].offset - blocks_[i].offset);
  }
  return largest;
}

const SeekTable::Block* SeekTable::block_at(size_t offset) const {
  auto is_not_after = [offset](const Block& block) { return block.offset <= offset; };
  return &*std::partition_point(blocks_.begin(), blocks_.end(), is_not_after) - 1;
}

void SeekReader::read(size_t offset, size_t size, uint8_t* out) {
  require(offset <= table_.size() && size <= table_.size() - offset);
  while (size) {
    size_t count;
    if (held_start_ <= offset && offset < held_stop_) {
      count = std::min(size, held_stop_ - offset);
      std::memcpy(out, held_.data() + (offset - held_start_), count);
    } else {
      const SeekTable::Block *block = table_.block_at(offset), *next = block + 1;
      uint64_t verbatim = block->verbatim + (offset - block->offset);
      size_t left = next->offset - offset;
      if (block->verbatim && size >= std::min(ahead_, left)) {
        count = std::min(size, left);
        read_exactly(read_, verbatim, count, out);
      } else if (block->verbatim) {
        count = 0, held_stop_ = 0;
        size_t held = read_span(read_, verbatim, std::min(ahead_, left), held_).size;
        held_start_ = offset, held_stop_ = offset + held;
      } else {
        count = 0, held_stop_ = 0;
        size_t held = next->offset - block->offset;
        Span stored = read_span(read_, block->start, static_cast<size_t>(next->start - block->start), stored_);
        decode_elements(stored, reserve_padded(held_, held), held);
        held_start_ = block->offset, held_stop_ = next->offset;
      }
    }
    offset += count, out += count, size -= count;
  }
}

}  // namespace xloader
