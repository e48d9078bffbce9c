#include "records/framing.h"

#include <algorithm>

#include "records/crc32c.h"

namespace xloader {
namespace {

// Arrow's offsets have 32 bits, and a chunk has a little in it before its last record.
constexpr uint64_t kMaxRecordBytes = INT32_MAX - (64 << 20);
// A longer way to a range is gone in steps, so that the read can be stopped between them.
constexpr uint64_t kMaxSkipBytes = 16 << 20;

}  // namespace

bool is_header(const uint8_t* bytes) { return masked(crc32c({bytes, 8})) == load<uint32_t>(bytes + 8); }

int64_t count_records(Span content) {
  int64_t count = 0;
  for (size_t left = content.size; left; ++count) {
    if (left < kFrameBytes) return -1;
    const uint64_t length = load<uint64_t>(content.end() - left);
    if (length > left - kFrameBytes) return -1;
    left -= static_cast<size_t>(length) + kFrameBytes;
  }
  return count;
}

size_t count_intact(const Span* payloads, size_t count) {
  uint32_t checksums[kMaxGroupRows];
  crc32c_each(payloads, count, checksums);
  size_t intact = 0;
  while (intact < count && masked(checksums[intact]) == load<uint32_t>(payloads[intact].end())) ++intact;
  return intact;
}

Framer::Framer(Input::Read read, bool seekable, std::vector<SeekEntry> ranges, size_t buffer_bytes,
               uint64_t record_limit)
    : read_(std::move(read)),
      seekable_(seekable),
      ranges_(std::move(ranges)),
      buffer_bytes_(buffer_bytes),
      record_limit_(std::min(record_limit, kMaxRecordBytes)) {
  if (ranges_.empty() || buffer_bytes == 0) throw std::invalid_argument("nothing to read");
  jump_to_range();
}

void Framer::jump_to_range() {
  size_t last = range_;
  while (last + 1 < ranges_.size() && joins_previous(last + 1)) ++last;
  const RecordOffset first = ranges_[range_].before;
  if (input_) fetched_before_ += input_->fetched();
  input_.emplace(read_, seekable_, first.offset, std::max(first.offset, ranges_[last].after.offset), buffer_bytes_);
  row_ = first.row;
}

bool Framer::reach_wanted() {
  if (pending_.reason) return false;
  while (row_ >= ranges_[range_].stop) {
    if (range_ + 1 == ranges_.size()) return false;
    const RecordOffset after = ranges_[range_].after;
    if (row_ == after.row && input_->offset() < after.offset && !at_end()) pending_.reason = "more_records";
    if (!joins_previous(++range_)) jump_to_range();
    if (pending_.reason) return false;
  }
  const uint64_t from = input_->offset();
  while (row_ < ranges_[range_].start) {
    if (input_->offset() - from > kMaxSkipBytes || at_end()) return false;
    if ((pending_ = skip_record()).reason) return false;
  }
  return true;
}

uint64_t Framer::abandon_range() {
  const SeekEntry& range = ranges_[range_];
  uint64_t from = std::clamp(std::exchange(row_, range.stop), range.start, range.stop);
  return range.stop - from;
}

void Framer::consume(const Span* payloads, size_t count) {
  input_->skip(static_cast<uint64_t>(payloads[count - 1].end() + 4 - input_->data()));
  row_ += count;
}

size_t Framer::peek(Span* payloads, size_t max_count, size_t group_bytes) {
  if (!reach_wanted()) return 0;
  max_count = static_cast<size_t>(std::min<uint64_t>(max_count, ranges_[range_].stop - row_));
  if (!at_header()) return 0;
  uint64_t length = load<uint64_t>(input_->data());
  if (length > record_limit_ || !input_->fill(static_cast<size_t>(length) + kFrameBytes)) return 0;
  // Not in a stream, where damage ahead would cost the records before it.
  if (seekable_ && group_bytes > kGroupBytes) {
    input_->fill(static_cast<size_t>(std::min<uint64_t>(group_bytes, max_count * (length + kFrameBytes))));
  }
  const uint8_t* start = input_->data();
  size_t size = input_->size(), count = 0, used = 0;
  while (true) {
    payloads[count++] = {start + used + kHeaderBytes, static_cast<size_t>(length)};
    used += static_cast<size_t>(length) + kFrameBytes;
    if (count == max_count || used > group_bytes || size - used < kFrameBytes) return count;
    length = load<uint64_t>(start + used);
    if (length > std::min<uint64_t>(size - used - kFrameBytes, record_limit_) || !is_header(start + used)) return count;
  }
}

Fault Framer::skip_record() {
  if (pending_.reason) return std::exchange(pending_, {});
  ++row_;
  Fault fault;
  fault.offset = input_->offset();
  if (at_header()) {
    uint64_t length = load<uint64_t>(input_->data());
    fault.number = static_cast<int64_t>(length);
    if (length > record_limit_) {
      fault.reason = "too_large";
      unskipped_ = std::min(length, UINT64_MAX - kFrameBytes) + kFrameBytes;
    } else if (!input_->skip(length + kFrameBytes)) {
      fault.reason = "truncated";
    }
  } else {
    fault.reason = input_->size() < kHeaderBytes ? "truncated" : "broken_length";
    lost_ = true;
  }
  return fault;
}

void Framer::recover() {
  if (unskipped_) input_->skip(std::exchange(unskipped_, 0));
  if (!std::exchange(lost_, false)) return;
  while (input_->skip(1) && input_->fill(kHeaderBytes)) {
    if (is_header(input_->data())) return;
  }
  input_->skip(UINT64_MAX);
}

}  // namespace xloader
