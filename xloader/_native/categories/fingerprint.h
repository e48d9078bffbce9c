// FarmHash's Fingerprint64, which TensorFlow's `to_hash_bucket_fast` uses. Its values are fixed for all time.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "common/bytes.h"

namespace xloader {
namespace farm {

constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127, kPrime1 = 0xb492b66fbe98f273, kPrime2 = 0x9ae16a3b2f90404f;

inline uint64_t word(const uint8_t* at) { return load<uint64_t>(at); }
inline uint64_t ror(uint64_t value, int bits) { return value >> bits | value << (64 - bits); }
inline uint64_t fold(uint64_t value) { return value ^ value >> 47; }

inline uint64_t combine(uint64_t left, uint64_t right, uint64_t factor) {
  return fold((right ^ fold((left ^ right) * factor)) * factor) * factor;
}

// Mixes four words into the two that `combine` takes.
inline std::pair<uint64_t, uint64_t> mix(uint64_t first, uint64_t second, uint64_t third, uint64_t fourth,
                                         uint64_t salt) {
  return {ror(first + second, 43) + ror(third, 30) + fourth, first + ror(second + salt, 18) + third};
}

inline uint64_t up_to_64_bytes(const uint8_t* data, size_t size) {
  if (!size) return kPrime2;
  if (size < 4) {
    const uint64_t front = data[0] + (uint64_t{data[size / 2]} << 8), back = size + (uint64_t{data[size - 1]} << 2);
    return fold(front * kPrime2 ^ back * kPrime0) * kPrime2;
  }
  const uint8_t* end = data + size;
  const uint64_t factor = kPrime2 + 2 * size;
  if (size < 8) return combine(size + (uint64_t{load<uint32_t>(data)} << 3), load<uint32_t>(end - 4), factor);
  if (size <= 16) {
    const uint64_t front = word(data) + kPrime2, back = word(end - 8);
    return combine(ror(back, 37) * factor + front, (ror(front, 25) + back) * factor, factor);
  }
  const uint64_t front = word(data) * (size <= 32 ? kPrime1 : kPrime2);
  const auto outer = mix(front, word(data + 8), word(end - 8) * factor, word(end - 16) * kPrime2, kPrime2);
  const uint64_t hash = combine(outer.first, outer.second, factor);
  if (size <= 32) return hash;
  const auto inner = mix(word(data + 16) * factor, word(data + 24), (outer.first + word(end - 32)) * factor,
                         (hash + word(end - 24)) * factor, front);
  return combine(inner.first, inner.second, factor);
}

// The state for longer input, which takes 64 bytes at a time.
struct State {
  struct Lane {
    uint64_t low = 0, high = 0;

    void absorb(const uint8_t* half, uint64_t seed, uint64_t other) {
      const uint64_t start = seed + word(half), sum = start + word(half + 8) + word(half + 16);
      low = sum + word(half + 24);
      high = ror(other + start + word(half + 24), 21) + ror(sum, 44) + start;
    }
  };

  uint64_t x, y, z;
  Lane front, back;

  void absorb(const uint8_t* block, uint64_t factor, uint64_t weight) {
    x = (ror(x + y + front.low + word(block + 8), 37) * factor) ^ (back.high * weight);
    y = ror(y + front.high + word(block + 48), 42) * factor + front.low * weight + word(block + 40);
    z = ror(z + back.low, 33) * factor;
    front.absorb(block, front.high * factor, x + back.low);
    back.absorb(block + 32, z + back.high, y + word(block + 16));
    std::swap(x, z);
  }
};

inline uint64_t over_64_bytes(const uint8_t* data, size_t size) {
  constexpr uint64_t kSeed = 81, kY = kSeed * kPrime1 + 113;
  State state{kSeed * kPrime2 + word(data), kY, fold(kY * kPrime2 + 113) * kPrime2, {}, {}};
  for (size_t block = 0; block < (size - 1) / 64; ++block) state.absorb(data + 64 * block, kPrime1, 1);
  const uint64_t factor = kPrime1 + 2 * (state.z & 0xff);
  state.back.low += (size - 1) % 64;
  state.front.low += state.back.low;
  state.back.low += state.front.low;
  state.absorb(data + size - 64, factor, 9);
  return combine(combine(state.front.low, state.back.low, factor) + fold(state.y) * kPrime0 + state.z,
                 combine(state.front.high, state.back.high, factor) + state.x, factor);
}

}  // namespace farm

// Not inlined, or GCC warns of reads past the digits of an integer, in branches that those never take.
[[gnu::noinline]] inline uint64_t fingerprint64(std::string_view text) {
  const auto* data = reinterpret_cast<const uint8_t*>(text.data());
  return text.size() <= 64 ? farm::up_to_64_bytes(data, text.size()) : farm::over_64_bytes(data, text.size());
}

}  // namespace xloader
