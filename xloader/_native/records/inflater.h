// Reads all the members of a gzip or zlib file as one stream, from its start or from a seek point.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "records/deflate.h"

namespace xloader {

// At damage the stream ends, and `fault` says why.
class Inflater {
 public:
  // Continues the format's checksum over more bytes.
  using Checksum = std::function<uint32_t(Span bytes, uint32_t so_far)>;

  Inflater(Input::Read read, size_t buffer_bytes, bool is_gzip, Checksum checksum, const SeekPoint* start);
  Inflater(const Inflater&) = delete;

  // Offsets must not fall. A member's trailer is checked if all of the member was read.
  size_t read(uint8_t* into, size_t size, uint64_t offset);
  uint64_t fetched() const { return input_.fetched(); }

  // From now on, makes seek points that are at least this far apart in the file.
  void start_seek_points(uint64_t stored_spacing) { stored_spacing_ = stored_spacing; }
  // Those that are complete, and have not been taken yet.
  std::vector<SeekPoint> take_seek_points();

  std::string fault;  // Continues "its gzip stream is ".

 private:
  void advance(size_t wanted);
  void plan_point();
  void start_member();
  void finish_member();
  void sum_output();
  const uint8_t* next_bytes(size_t count);

  Input input_;
  Deflate deflate_;
  bool is_gzip_;
  Checksum checksum_;
  bool is_in_member_ = false, has_ended_ = false, is_checking_ = false;
  uint64_t offset_ = 0, member_offset_ = 0;
  uint32_t sum_ = 0;
  Span unsummed_;  // In the caller's memory.

  uint64_t stored_spacing_ = 0;
  uint64_t point_input_ = 0, point_output_;  // What the next point must have passed.
  bool is_last_point_open_ = false;
  std::deque<SeekPoint> points_;
};

}  // namespace xloader
