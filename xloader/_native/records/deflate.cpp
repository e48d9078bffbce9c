#include "records/deflate.h"

namespace xloader {
namespace {

constexpr size_t kWindowBytes = kHistoryBytes + (192 << 10);
constexpr size_t kOvershootBytes = 512;  // A few literals, the longest match, and its last copy.
constexpr size_t kMaxBlockHeaderBytes = 1024;
constexpr size_t kRoundBytes = 32;  // More than one round of the fast loop loads.

uint32_t literal_meaning(uint32_t symbol) {
  if (symbol < 256) return symbol << 16 | kLiteral;
  if (symbol == 256) return kEndOfBlock;
  if (symbol >= 285) return symbol == 285 ? 258 << 16 : kInvalid;
  uint32_t rank = symbol - 257, extra = rank < 8 ? 0 : rank / 4 - 1;
  return (3 + (rank < 8 ? rank : (4 + rank % 4) << extra)) << 16 | extra;
}

uint32_t distance_meaning(uint32_t symbol) {
  if (symbol >= 30) return kInvalid;
  uint32_t extra = symbol < 4 ? 0 : symbol / 2 - 1;
  return (1 + (symbol < 4 ? symbol : (2 + symbol % 2) << extra)) << 16 | extra;
}

XLOADER_INLINE void copy_16(uint8_t* to, const uint8_t* from) {
  uint8_t held[16];
  std::memcpy(held, from, 16);
  std::memcpy(to, held, 16);
}

// May write up to 31 bytes too many.
XLOADER_INLINE void copy_match(uint8_t* to, size_t distance, size_t length) {
  const uint8_t *from = to - distance, *end = to + length;
  if (distance >= std::min<size_t>(length, 16)) {
    copy_16(to, from);
    for (to += 16, from += 16; to < end; to += 32, from += 32) {
      copy_16(to, from);
      copy_16(to + 16, from + 16);
    }
  } else if (distance == 1) {
    for (const uint8_t byte = *from; to < end; to += 32) std::memset(to, byte, 32);
  } else {
    for (size_t i = 0; i < 16; ++i) to[i] = from[i];
    uint8_t pattern[16];
    copy_16(pattern, to);
    for (const size_t step = 16 - 16u % static_cast<unsigned>(distance); (to += step) < end;) copy_16(to, pattern);
  }
}

}  // namespace

// Reads the input's window, and a little of the padding after it: `is_past_end` tells whether that was used.
class Deflate::Bits {
 public:
  Bits(const Input& input, unsigned used) : next_(input.data()), end_(input.data() + input.size()) {
    refill();
    drop(used);
  }

  // Leaves at least 56 bits at hand.
  XLOADER_INLINE void refill() {
    word_ |= load<uint64_t>(next_) << count_;
    next_ += (63 - count_) >> 3;
    count_ |= 56;
  }
  XLOADER_INLINE uint64_t peek() const { return word_; }
  XLOADER_INLINE void drop(uint32_t entry) {
    word_ >>= entry & 63;
    count_ -= entry & 63;
  }
  unsigned read(unsigned count) {
    refill();
    auto value = static_cast<unsigned>(low_bits(word_, count));
    drop(count);
    if (is_past_end()) throw InflateError{};
    return value;
  }
  void align() { drop(count_ % 8); }

  XLOADER_INLINE bool has_room() const { return end_ - next_ >= static_cast<ptrdiff_t>(kRoundBytes); }
  XLOADER_INLINE bool is_past_end() const { return next_ - count_ / 8 > end_; }
  // Moves the input on, and returns the bits used of its next byte.
  XLOADER_INLINE uint8_t leave(Input& input) const {
    size_t used = static_cast<size_t>(next_ - input.data()) * 8 - count_;
    input.skip(used / 8);
    return used % 8;
  }

 private:
  const uint8_t *next_, *end_;
  uint64_t word_ = 0;
  unsigned count_ = 0;
};

Deflate::Deflate(Input& input) : input_(input), window_(kWindowBytes + kOvershootBytes) {}

void Deflate::restart() {
  block_.kind = BlockState::kBetween;
  block_.is_last = block_.used_bits = 0;
  begin_ = end_;
  recorded_ = nullptr;
}

bool Deflate::resume(const SeekPoint& point) {
  block_ = point.block;
  std::memcpy(window_.data(), point.history, kHistoryBytes);
  taken_ = end_ = kHistoryBytes;
  window_offset_ = point.output_offset - kHistoryBytes;
  const auto is_too_long = [](uint8_t length) { return length > kMaxCodeBits; };
  return block_.kind <= BlockState::kCoded && block_.used_bits < 8 && block_.literal_codes <= 288 &&
         block_.distance_codes <= 32 && std::none_of(block_.code_lengths, std::end(block_.code_lengths), is_too_long) &&
         (block_.kind != BlockState::kCoded || build_tables());
}

void Deflate::record_point(SeekPoint& point) {
  point.input_offset = input_.offset();
  point.output_offset = offset();
  point.block = block_;
  recorded_ = &point;
}

void Deflate::keep_history(const uint8_t* source, size_t length) {
  const uint64_t from = window_offset_ + static_cast<size_t>(source - window_.data());
  if (from >= recorded_->output_offset) return;
  const auto back = static_cast<size_t>(recorded_->output_offset - from);
  std::memcpy(std::end(recorded_->history) - back, source, std::min(length, back));
}

Span Deflate::take(size_t most) {
  Span output{window_.data() + taken_, std::min(most, end_ - taken_)};
  taken_ += output.size;
  return output;
}

// The careful loop goes symbol by symbol: it can run up to the input's very end, and notes the history that is used.
template <bool kChecked>
XLOADER_INLINE void Deflate::decode_symbols(size_t limit) {
  Bits bits(input_, block_.used_bits);
  const bool is_last_input = input_.size() < kMaxBlockHeaderBytes;
  uint8_t* out = window_.data() + end_;
  const uint8_t *const begin = window_.data() + begin_, *const stop = window_.data() + limit;
  const auto& literals = literals_;
  const auto& distances = distances_;
  const char* damage = nullptr;
  bits.refill();
  uint32_t entry = literals.first(bits.peek());
  while (out < stop && (bits.has_room() || (kChecked && is_last_input))) {
    if (!kChecked && entry & kLiteral) {
      for (int i = 0; i < 4 && entry & kLiteral; ++i) {
        bits.drop(entry);
        *out++ = static_cast<uint8_t>(entry >> 16);
        entry = literals.first(bits.peek());
      }
      bits.refill();
      if (entry & kLiteral) continue;
    }
    if (entry & kSubtable) {
      bits.drop(entry);
      entry = literals.second(entry, bits.peek());
    }
    const size_t length = value_of(entry, bits.peek());
    bits.drop(entry);
    if (kChecked && bits.is_past_end()) break;
    if (entry & (kLiteral | kEndOfBlock | kInvalid)) {
      if (entry & kInvalid) damage = "a code has no meaning";
      if (entry & kEndOfBlock) block_.kind = BlockState::kBetween;
      if (!(entry & kLiteral)) break;
      *out++ = static_cast<uint8_t>(length);
      bits.refill();
      entry = literals.first(bits.peek());
      continue;
    }
    entry = distances.first(bits.peek());
    if (entry & kSubtable) {
      bits.drop(entry);
      entry = distances.second(entry, bits.peek());
    }
    const size_t distance = value_of(entry, bits.peek());
    bits.drop(entry);
    if (kChecked && bits.is_past_end()) break;
    if (entry & kInvalid || distance > static_cast<size_t>(out - begin)) {
      damage = "a match has an invalid distance";
      break;
    }
    bits.refill();
    entry = literals.first(bits.peek());
    if (kChecked && recorded_) keep_history(out - distance, length);
    copy_match(out, distance, length);
    out += length;
  }
  end_ = static_cast<size_t>(out - window_.data());
  if (damage || bits.is_past_end()) throw InflateError{damage};
  block_.used_bits = bits.leave(input_);
}

void Deflate::decode_fast(size_t limit) {
#if defined(__x86_64__) && defined(__GNUC__)
  // Its shifts and masks by a variable count make the loop faster.
  static const bool has_bmi2 = __builtin_cpu_supports("bmi2");
  if (has_bmi2) return [&]() __attribute__((target("bmi2"))) { decode_symbols<false>(limit); }();
#endif
  decode_symbols<false>(limit);
}

void Deflate::decode(size_t wanted) {
  if (end_ >= kWindowBytes) {
    const size_t gone = end_ - kHistoryBytes;
    std::memcpy(window_.data(), window_.data() + gone, kHistoryBytes);
    window_offset_ += gone;
    begin_ -= std::min(begin_, gone);
    taken_ = end_ = kHistoryBytes;
  }
  if (!is_recording()) recorded_ = nullptr;
  const size_t limit = end_ + std::min({wanted, kWindowBytes - end_, recorded_ ? kHistoryBytes / 4 : SIZE_MAX});
  const bool is_near_end = !input_.fill(kMaxBlockHeaderBytes);
  if (!input_.size()) throw InflateError{};
  if (block_.kind == BlockState::kBetween) {
    start_block();
  } else if (block_.kind == BlockState::kStored) {
    copy_stored(limit);
  } else if (recorded_ || is_near_end) {
    decode_symbols<true>(limit);
  } else {
    decode_fast(limit);
  }
  if (is_done()) {
    if (std::exchange(block_.used_bits, 0)) input_.skip(1);
    recorded_ = nullptr;
  }
}

void Deflate::start_block() {
  Bits bits(input_, block_.used_bits);
  const unsigned is_last = bits.read(1), type = bits.read(2);
  if (type == 0) {
    bits.align();
    block_.stored_left = static_cast<uint16_t>(bits.read(16));
    if ((block_.stored_left ^ bits.read(16)) != 0xffff) throw InflateError{"a stored block has two lengths"};
  } else if (type == 1 && !std::exchange(has_fixed_tables_, true)) {
    block_.literal_codes = 288;
    block_.distance_codes = 32;
    for (size_t i = 0; i < 320; ++i) block_.code_lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
    build_tables();
  } else if (type == 2) {
    has_fixed_tables_ = false;
    read_code_lengths(bits);
    if (!block_.code_lengths[256] || !build_tables()) throw InflateError{"a block's codes are invalid"};
  } else if (type == 3) {
    throw InflateError{"a block is of no known type"};
  }
  block_.kind = type ? BlockState::kCoded : BlockState::kStored;
  block_.is_last = static_cast<uint8_t>(is_last);
  block_.used_bits = bits.leave(input_);
}

void Deflate::read_code_lengths(Bits& bits) {
  constexpr InflateError kBadLengths{"a block's code lengths are invalid"};
  constexpr uint8_t kOrder[19] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  block_.literal_codes = static_cast<uint16_t>(257 + bits.read(5));
  block_.distance_codes = static_cast<uint8_t>(1 + bits.read(5));
  uint8_t own_lengths[19] = {};
  for (size_t i = 0, count = 4 + bits.read(4); i < count; ++i) own_lengths[kOrder[i]] = uint8_t(bits.read(3));
  HuffmanTable<7, 0> table;  // No length has more than three bits, so there are no subtables.
  if (block_.literal_codes > 286 || block_.distance_codes > 30) throw kBadLengths;
  if (!table.build(own_lengths, 19, [](uint32_t symbol) { return symbol << 16; })) throw kBadLengths;
  uint8_t* lengths = block_.code_lengths;
  for (size_t done = 0, total = size_t{block_.literal_codes} + block_.distance_codes; done < total;) {
    const uint32_t entry = table.first(bits.peek()), symbol = entry >> 16;
    bits.read(entry & 63);
    const size_t run = symbol < 16 ? 1 : symbol < 18 ? 3 + bits.read(symbol - 14) : 11 + bits.read(7);
    if (entry & kInvalid || run > total - done || (symbol == 16 && !done)) throw kBadLengths;
    std::memset(lengths + done, symbol < 16 ? static_cast<int>(symbol) : symbol == 16 ? lengths[done - 1] : 0, run);
    done += run;
  }
}

bool Deflate::build_tables() {
  return literals_.build(block_.code_lengths, block_.literal_codes, literal_meaning) &&
         distances_.build(block_.code_lengths + block_.literal_codes, block_.distance_codes, distance_meaning);
}

void Deflate::copy_stored(size_t limit) {
  const size_t count = std::min({size_t{block_.stored_left}, input_.size(), limit - end_});
  std::memcpy(window_.data() + end_, input_.data(), count);
  input_.skip(count);
  end_ += count;
  block_.stored_left = static_cast<uint16_t>(block_.stored_left - count);
  if (!block_.stored_left) block_.kind = BlockState::kBetween;
}

}  // namespace xloader
