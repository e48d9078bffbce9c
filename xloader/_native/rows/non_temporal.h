// Writes past the caches. An ordinary store first fetches the line that it is about to overwrite.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace xloader {

// Other threads see what was written once this has gone out of scope.
class NonTemporalWriter {
 public:
  ~NonTemporalWriter() {
#ifdef __SSE2__
    _mm_sfence();
#endif
  }

  // `out` must be aligned to 16 bytes.
  void copy(uint8_t* out, const uint8_t* in, int64_t size) const {
#ifdef __SSE2__
    for (; size >= 16; size -= 16, in += 16, out += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out), _mm_loadu_si128(reinterpret_cast<const __m128i*>(in)));
    }
#endif
    if (size) std::memcpy(out, in, size);
  }
};

}  // namespace xloader
