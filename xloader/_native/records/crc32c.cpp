#include "records/crc32c.h"

#include <algorithm>

#include "common/crc.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define XLOADER_CRC __attribute__((target("sse4.2")))
#elif defined(_M_X64)
#include <nmmintrin.h>
#define XLOADER_CRC
#elif defined(__aarch64__) && defined(__clang__)
#define XLOADER_CRC __attribute__((target("crc")))
#elif defined(__aarch64__)
#define XLOADER_CRC __attribute__((target("+crc")))
#endif
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace xloader {
namespace {

constexpr uint32_t kPolynomial = 0x82f63b78;
const PortableCrc portable(kPolynomial);

#ifdef XLOADER_CRC

#if defined(__aarch64__)
XLOADER_CRC inline uint64_t add_word(uint64_t state, const uint8_t* at) {
  asm("crc32cx %w0, %w0, %x1" : "+r"(state) : "r"(load<uint64_t>(at)));
  return state;
}
XLOADER_CRC inline uint64_t add_byte(uint64_t state, uint8_t byte) {
  asm("crc32cb %w0, %w0, %w1" : "+r"(state) : "r"(byte));
  return state;
}
#else
XLOADER_CRC inline uint64_t add_word(uint64_t state, const uint8_t* at) {
  return _mm_crc32_u64(state, load<uint64_t>(at));
}
XLOADER_CRC inline uint64_t add_byte(uint64_t state, uint8_t byte) {
  return _mm_crc32_u8(static_cast<uint32_t>(state), byte);
}
#endif

bool detect_instruction() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_supports("sse4.2");
#elif defined(_M_X64)
  int registers[4];
  __cpuid(registers, 1);
  return registers[2] >> 20 & 1;
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(__ARM_FEATURE_CRC32)
  return true;
#else
  return false;
#endif
}

const bool has_instruction = detect_instruction();

// The instruction takes three cycles but can start in each, so three independent streams cost the same as one.
constexpr size_t kStreamBytes = 256;
const CrcAdvance past_stream(kPolynomial, kStreamBytes);

XLOADER_CRC uint32_t finish(uint64_t state, const uint8_t* at, size_t size) {
  for (; size >= 3 * kStreamBytes; at += 3 * kStreamBytes, size -= 3 * kStreamBytes) {
    uint64_t a = 0, b = 0, c = 0;
    for (size_t i = 0; i < kStreamBytes; i += 8) {
      a = add_word(a, at + i);
      b = add_word(b, at + kStreamBytes + i);
      c = add_word(c, at + 2 * kStreamBytes + i);
    }
    for (uint64_t stream : {a, b, c}) state = past_stream(static_cast<uint32_t>(state)) ^ stream;
  }
  for (; size >= 8; at += 8, size -= 8) state = add_word(state, at);
  for (; size; ++at, --size) state = add_byte(state, *at);
  return ~static_cast<uint32_t>(state);
}

XLOADER_CRC void three_at_once(const Span* spans, uint32_t* out) {
  const Span a = spans[0], b = spans[1], c = spans[2];
  size_t shared = std::min({a.size, b.size, c.size}) / 8 * 8;
  uint64_t x = UINT32_MAX, y = UINT32_MAX, z = UINT32_MAX;
  for (size_t i = 0; i < shared; i += 8) {
    x = add_word(x, a.data + i);
    y = add_word(y, b.data + i);
    z = add_word(z, c.data + i);
  }
  out[0] = finish(x, a.data + shared, a.size - shared);
  out[1] = finish(y, b.data + shared, b.size - shared);
  out[2] = finish(z, c.data + shared, c.size - shared);
}

#endif

}  // namespace

uint32_t crc32c_portable(Span bytes) { return portable(bytes); }

uint32_t crc32c(Span bytes) {
#ifdef XLOADER_CRC
  if (has_instruction) return finish(UINT32_MAX, bytes.data, bytes.size);
#endif
  return crc32c_portable(bytes);
}

void crc32c_each(const Span* spans, size_t count, uint32_t* out) {
  size_t done = 0;
#ifdef XLOADER_CRC
  for (; has_instruction && done + 3 <= count; done += 3) three_at_once(spans + done, out + done);
#endif
  for (; done < count; ++done) out[done] = crc32c(spans[done]);
}

}  // namespace xloader
