// Cuts a stream of bytes into records: a length and its checksum, then a payload and its checksum.
#pragma once

#include "common/input.h"
#include "records/wire.h"

namespace xloader {

constexpr size_t kHeaderBytes = 12;
constexpr size_t kFrameBytes = 16;
constexpr size_t kLargestGroup = 48;

bool is_header(const uint8_t* bytes);

// How many of the payloads, from the first, match the checksums that follow them.
size_t count_intact(const Span* payloads, size_t count);

// A damaged stretch, up to the next sound header, counts as one record. So every pass numbers the records alike.
class Framer {
 public:
  Framer(Input input, uint64_t record_limit);

  Input& input() { return input_; }

  // Finds the next payloads, up to `most`, and leaves them unread. None means the end, or else that `pass` will fail.
  size_t peek(Span* payloads, size_t most);
  // Moves past one that `peek` found, and all before it.
  void consume(Span payload) { input_.skip(static_cast<uint64_t>(payload.end() + 4 - input_.data())); }
  uint64_t offset_of(Span payload) const {
    return input_.offset() + static_cast<uint64_t>(payload.data - input_.data()) - kHeaderBytes;
  }

  bool at_end() { return !input_.fill(1); }
  // Moves past the next record without holding it, and says what is wrong with its frame, if anything.
  Fault pass();
  // Must follow a `pass` that failed. It is a step of its own as it can take long, and most callers stop at a fault.
  void recover();

 private:
  Input input_;
  uint64_t record_limit_;
  uint64_t unpassed_ = 0;
  bool lost_ = false;
};

}  // namespace xloader
