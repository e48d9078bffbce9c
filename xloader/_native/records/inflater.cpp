#include "records/inflater.h"

namespace xloader {
namespace {

// Within these bounds, a point's history is at most a 48th of the output up to the next point.
constexpr uint64_t kMinSpacing = 256 << 10, kMaxSpacing = 1 << 20, kSpacingPerHistoryByte = 48;

enum GzipFlags : uint8_t { kHeaderCrc = 2, kExtra = 4, kName = 8, kComment = 16, kReserved = 0xe0 };

}  // namespace

Inflater::Inflater(Input::Read read, size_t buffer_bytes, bool is_gzip, Checksum checksum, const SeekPoint* start)
    : input_(std::move(read), false, start ? start->input_offset : 0, Input::kUnknownStop, buffer_bytes),
      deflate_(input_),
      is_gzip_(is_gzip),
      checksum_(std::move(checksum)),
      point_output_(kMinSpacing) {
  if (!start) return;
  is_in_member_ = true;
  offset_ = start->output_offset;
  has_ended_ = start->input_offset > INT64_MAX / 2 || !deflate_.resume(*start);
}

size_t Inflater::read(uint8_t* into, size_t size, uint64_t offset) {
  unsummed_ = {into, 0};
  size_t filled = 0;
  while (filled < size && offset_ <= offset + filled) {
    const bool is_skipping = offset_ < offset;
    const auto wanted = static_cast<size_t>(is_skipping ? std::min(offset - offset_, kMaxSpacing) : size - filled);
    const Span output = deflate_.take(wanted);
    offset_ += output.size;
    if (!output.size) {
      if (has_ended_) break;
      advance(wanted);
    } else if (is_skipping) {
      is_checking_ = false;
    } else {
      std::memcpy(into + filled, output.data, output.size);
      filled += output.size;
      unsummed_.size += output.size;
    }
  }
  sum_output();
  return filled;
}

void Inflater::advance(size_t wanted) {
  try {
    if (!is_in_member_) {
      start_member();
    } else if (deflate_.is_done()) {
      finish_member();
    } else {
      if (stored_spacing_) plan_point();
      deflate_.decode(wanted);
    }
  } catch (const InflateError& broken) {
    fault = broken.reason ? std::string("damaged (") + broken.reason + ")" : "cut short";
    has_ended_ = true;
  }
}

void Inflater::plan_point() {
  if (deflate_.is_recording()) return;
  if (std::exchange(is_last_point_open_, false)) {
    const SeekPoint& last = points_.back();
    const uint64_t kept = kHistoryBytes - static_cast<size_t>(std::count(last.history, std::end(last.history), 0));
    point_output_ = last.output_offset + std::clamp(kept * kSpacingPerHistoryByte, kMinSpacing, kMaxSpacing);
  }
  if (offset_ < point_output_ || input_.offset() < point_input_ + stored_spacing_) return;
  point_input_ = input_.offset();
  deflate_.record_point(points_.emplace_back());
  is_last_point_open_ = true;
}

std::vector<SeekPoint> Inflater::take_seek_points() {
  if (has_ended_) is_last_point_open_ = false;
  const auto end = points_.end() - is_last_point_open_;
  std::vector<SeekPoint> complete(points_.begin(), end);
  points_.erase(points_.begin(), end);
  return complete;
}

const uint8_t* Inflater::next_bytes(size_t count) {
  if (!input_.fill(count)) throw InflateError{};
  const uint8_t* bytes = input_.data();
  input_.skip(count);
  return bytes;
}

void Inflater::start_member() {
  constexpr InflateError kBadHeader{"a header is invalid"};
  const uint8_t* magic = next_bytes(2);
  if (is_gzip_) {
    if (magic[0] != 0x1f || magic[1] != 0x8b) throw kBadHeader;
    const uint8_t* fields = next_bytes(8);
    const uint8_t flags = fields[1];
    if (fields[0] != 8 || flags & kReserved) throw kBadHeader;
    if (flags & kExtra) next_bytes(load<uint16_t>(next_bytes(2)));
    for (uint8_t text : {kName, kComment}) {
      while (flags & text && *next_bytes(1)) continue;
    }
    if (flags & kHeaderCrc) next_bytes(2);
  } else {
    const bool needs_dictionary = magic[1] & 32;
    if ((magic[0] & 0x8f) != 8 || (magic[0] << 8 | magic[1]) % 31 || needs_dictionary) throw kBadHeader;
  }
  deflate_.restart();
  is_in_member_ = is_checking_ = true;
  member_offset_ = offset_;
  sum_ = is_gzip_ ? 0 : 1;
}

void Inflater::finish_member() {
  sum_output();
  const uint8_t* trailer = next_bytes(is_gzip_ ? 8 : 4);
  const uint8_t swapped[4] = {trailer[3], trailer[2], trailer[1], trailer[0]};
  if (is_checking_ && load<uint32_t>(is_gzip_ ? trailer : swapped) != sum_) throw InflateError{"it fails its checksum"};
  if (is_checking_ && is_gzip_ && load<uint32_t>(trailer + 4) != static_cast<uint32_t>(offset_ - member_offset_)) {
    throw InflateError{"it has another length than it states"};
  }
  is_in_member_ = false;
  while (input_.fill(1) && !*input_.data()) input_.skip(1);  // Some writers pad with zeros.
  has_ended_ = !input_.size();
}

void Inflater::sum_output() {
  if (is_checking_ && unsummed_.size) sum_ = checksum_(unsummed_, sum_);
  unsummed_ = {unsummed_.end(), 0};
}

}  // namespace xloader
