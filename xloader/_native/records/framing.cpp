#include "records/framing.h"

#include "records/crc32c.h"

namespace xloader {
namespace {

// A group of records is parsed column by column, so it should stay in the fastest caches.
constexpr size_t kGroupBytes = 64 << 10;
// Arrow's offsets have 32 bits, and a chunk has a little in it before its last record.
constexpr uint64_t kLargestRecord = INT32_MAX - (64 << 20);

}  // namespace

bool is_header(const uint8_t* bytes) { return masked(crc32c({bytes, 8})) == load<uint32_t>(bytes + 8); }

size_t count_intact(const Span* payloads, size_t count) {
  uint32_t checksums[kLargestGroup];
  crc32c_each(payloads, count, checksums);
  size_t intact = 0;
  while (intact < count && masked(checksums[intact]) == load<uint32_t>(payloads[intact].end())) ++intact;
  return intact;
}

Framer::Framer(Input input, uint64_t record_limit)
    : input_(std::move(input)), record_limit_(std::min(record_limit, kLargestRecord)) {}

size_t Framer::peek(Span* payloads, size_t most) {
  if (!input_.fill(kHeaderBytes) || !is_header(input_.data())) return 0;
  uint64_t length = load<uint64_t>(input_.data());
  if (length > record_limit_ || !input_.fill(static_cast<size_t>(length) + kFrameBytes)) return 0;
  const uint8_t* start = input_.data();
  size_t size = input_.size(), count = 0, used = 0;
  while (true) {
    payloads[count++] = {start + used + kHeaderBytes, static_cast<size_t>(length)};
    used += static_cast<size_t>(length) + kFrameBytes;
    if (count == most || used > kGroupBytes || size - used < kFrameBytes) return count;
    length = load<uint64_t>(start + used);
    if (length > std::min<uint64_t>(size - used - kFrameBytes, record_limit_) || !is_header(start + used)) return count;
  }
}

Fault Framer::pass() {
  Fault fault;
  fault.offset = input_.offset();
  if (input_.fill(kHeaderBytes) && is_header(input_.data())) {
    uint64_t length = load<uint64_t>(input_.data());
    fault.number = static_cast<int64_t>(length);
    if (length > record_limit_) {
      fault.reason = "too_large";
      unpassed_ = std::min(length, UINT64_MAX - kFrameBytes) + kFrameBytes;
    } else if (!input_.skip(length + kFrameBytes)) {
      fault.reason = "truncated";
    }
  } else {
    fault.reason = input_.size() < kHeaderBytes ? "truncated" : "broken_length";
    lost_ = true;
  }
  return fault;
}

void Framer::recover() {
  if (unpassed_) input_.skip(std::exchange(unpassed_, 0));
  if (!std::exchange(lost_, false)) return;
  while (input_.skip(1) && input_.fill(kHeaderBytes)) {
    if (is_header(input_.data())) return;
  }
  input_.skip(UINT64_MAX);
}

}  // namespace xloader
