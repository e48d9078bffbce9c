// Cuts a stream of bytes into records: a length and its checksum, then a payload and its checksum.
#pragma once

#include <optional>
#include <vector>

#include "common/input.h"
#include "records/wire.h"

namespace xloader {

constexpr size_t kHeaderBytes = 12;
constexpr size_t kFrameBytes = 16;
constexpr size_t kMaxGroupRows = 48;
// A group of records is parsed column by column, so it should stay in the fastest caches.
constexpr size_t kGroupBytes = 64 << 10;

bool is_header(const uint8_t* bytes);
// By their lengths alone. -1 unless the last ends where `content` does.
int64_t count_records(Span content);

// How many of the payloads, from the first, match the checksums that follow them.
size_t count_intact(const Span* payloads, size_t count);

// A record whose number and offset are known.
struct RecordOffset {
  uint64_t row, offset;
};

// A line of a seek table: a range of wanted rows, and the nearest known records around it.
struct SeekEntry {
  uint64_t start, stop;
  RecordOffset before, after;
};

// Gives the records of some ranges end to end, and passes over the others.
// A damaged stretch, up to the next sound header, counts as one record. So every read numbers the records alike.
class Framer {
 public:
  // There is at least one range, and they ascend.
  Framer(Input::Read read, bool seekable, std::vector<SeekEntry> ranges, size_t buffer_bytes, uint64_t record_limit);

  Input& input() { return *input_; }
  uint64_t fetched() const { return fetched_before_ + input_->fetched(); }
  // The number of the next record.
  uint64_t row() const { return row_; }
  // Whether the last record that was passed lies before its range.
  bool is_skipping() const { return row_ <= ranges_[range_].start; }

  // Finds the next wanted payloads, and leaves them unread. None means the end, or that `skip_record` is due.
  // They take about `group_bytes` at most. For more than the usual, a file is read as far ahead.
  size_t peek(Span* payloads, size_t max_count, size_t group_bytes = kGroupBytes);
  // Moves past the first `count` that `peek` found.
  void consume(const Span* payloads, size_t count);
  uint64_t offset_of(Span payload) const {
    return input_->offset() + static_cast<uint64_t>(payload.data - input_->data()) - kHeaderBytes;
  }

  bool at_header() { return input_->fill(kHeaderBytes) && is_header(input_->data()); }
  bool at_end() { return !pending_.reason && !input_->fill(1); }
  // Moves past the next record without holding it, and says what is wrong with its frame, if anything.
  Fault skip_record();
  // Must follow a `skip_record` that failed. It stands apart as it can take long, and most callers stop at a fault.
  void recover();
  // For bytes that end early: gives up the rest of the current range, and returns how many rows that is.
  uint64_t abandon_range();

 private:
  bool joins_previous(size_t range) const { return ranges_[range].before.row <= ranges_[range - 1].stop; }
  void jump_to_range();
  bool reach_wanted();

  Input::Read read_;
  bool seekable_;
  std::vector<SeekEntry> ranges_;
  size_t buffer_bytes_;
  uint64_t record_limit_;
  std::optional<Input> input_;  // Over a run of ranges with no known record between them.
  size_t range_ = 0;
  uint64_t row_ = 0;
  uint64_t fetched_before_ = 0;
  Fault pending_;  // Met on the way to a range, and kept for the next `skip_record`.
  uint64_t unskipped_ = 0;
  bool lost_ = false;
};

}  // namespace xloader
