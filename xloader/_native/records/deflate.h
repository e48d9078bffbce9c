// Decodes deflate (RFC 1951), and can start again from a seek point between any two symbols.
// zlib can do so only between blocks, and some fast compressors write a whole file as one block.
#pragma once

#include "common/input.h"
#include "records/huffman.h"

namespace xloader {

constexpr size_t kHistoryBytes = 32 << 10;

// Thrown for a stream that cannot be decoded further. Without a reason, it is only cut short.
struct InflateError {
  const char* reason = nullptr;
};

// Where in its block the decoder stands.
struct BlockState {
  enum Kind : uint8_t { kBetween, kStored, kCoded };
  uint8_t kind = kBetween;
  uint8_t is_last = 0;
  uint8_t used_bits = 0;  // Of the input's next byte.
  uint8_t distance_codes = 0;
  uint16_t literal_codes = 0;
  uint16_t stored_left = 0;
  uint8_t code_lengths[320] = {};
};

// Stored as it is.
struct SeekPoint {
  uint64_t input_offset = 0, output_offset = 0;
  BlockState block;
  uint8_t history[kHistoryBytes] = {};  // Zero where no later match needs it.
};
static_assert(sizeof(SeekPoint) == 344 + kHistoryBytes);

class Deflate {
 public:
  explicit Deflate(Input& input);

  // For the next stream, which starts where the input stands.
  void restart();
  // The input must stand at the point's offset. Returns false for a point that no decoder made.
  bool resume(const SeekPoint& point);
  // Fills in `point`. Its history grows with the output that follows, so it must live while `is_recording`.
  void record_point(SeekPoint& point);
  bool is_recording() const { return recorded_ && !is_done() && offset() - recorded_->output_offset < kHistoryBytes; }

  bool is_done() const { return block_.is_last && block_.kind == BlockState::kBetween; }
  uint64_t offset() const { return window_offset_ + end_; }
  // Decodes up to about `wanted` bytes, perhaps none. All earlier output must have been taken.
  void decode(size_t wanted);
  // Output that has not been taken yet. What came before the damage is there even after `decode` has thrown.
  Span take(size_t most);

 private:
  class Bits;

  void start_block();
  void read_code_lengths(Bits& bits);
  bool build_tables();
  void copy_stored(size_t limit);
  template <bool kChecked>
  void decode_symbols(size_t limit);
  void decode_fast(size_t limit);
  void keep_history(const uint8_t* source, size_t length);

  Input& input_;
  BlockState block_;
  bool has_fixed_tables_ = false;
  Buffer window_;
  size_t begin_ = 0, taken_ = 0, end_ = 0;  // No match may reach before `begin_`.
  uint64_t window_offset_ = 0;
  SeekPoint* recorded_ = nullptr;
  HuffmanTable<11, 288> literals_;
  HuffmanTable<9, 32> distances_;
};

}  // namespace xloader
