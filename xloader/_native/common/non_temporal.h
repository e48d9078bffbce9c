// Writes past the caches. An ordinary store first fetches the line that it is about to overwrite, so memory that is
// not in a cache fills half as fast.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__x86_64__) && defined(__SSE2__)
#define XLOADER_NON_TEMPORAL
#include <emmintrin.h>
#endif

namespace xloader {

// Other threads see what a thread has written only once that thread has let a writer go out of scope.
class NonTemporalWriter {
 public:
  ~NonTemporalWriter() {
#ifdef XLOADER_NON_TEMPORAL
    _mm_sfence();
#endif
  }

  // `out` must be aligned to 16 bytes.
  static void copy(uint8_t* out, const uint8_t* in, size_t size) {
#ifdef XLOADER_NON_TEMPORAL
    for (; size >= 16; size -= 16, in += 16, out += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out), _mm_loadu_si128(reinterpret_cast<const __m128i*>(in)));
    }
#endif
    if (size) std::memcpy(out, in, size);
  }

  // To any address. A short value, and the lines that a long one shares with its neighbours, are stored as usual.
  static void copy_value(uint8_t* out, const uint8_t* in, size_t size) {
    constexpr size_t kLine = 64, kMinBytes = 512;
    if (size < kMinBytes) return static_cast<void>(std::memcpy(out, in, size));
    const size_t head = -reinterpret_cast<uintptr_t>(out) % kLine, body = (size - head) / kLine * kLine;
#ifdef XLOADER_NON_TEMPORAL
    __builtin_prefetch(out + head + body, 1);  // Or later stores would queue up behind the one to that line.
#endif
    std::memcpy(out, in, head);
    copy(out + head, in + head, body);
    std::memcpy(out + head + body, in + head + body, size - head - body);
  }

  // Sets `count` integers to `value_at(index)`.
  template <typename T, typename ValueAt>
  static void generate(T* out, int64_t count, ValueAt value_at) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) {
      const T value = value_at(i);
#ifdef XLOADER_NON_TEMPORAL
      if constexpr (sizeof(T) == 8) {
        _mm_stream_si64(reinterpret_cast<long long*>(out + i), value);
        continue;
      }
#endif
      out[i] = value;
    }
  }
};

}  // namespace xloader
