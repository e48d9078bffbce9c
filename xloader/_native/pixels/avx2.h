// The two inner loops of an 8-bit resize for x86 processors with AVX2. Their results equal the portable ones'.
#pragma once

#if defined(__x86_64__) && defined(__GNUC__)
#define XLOADER_AVX2 __attribute__((target("avx2")))

#include <immintrin.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "pixels/filter.h"

namespace xloader::avx2 {

inline bool is_available() { return __builtin_cpu_supports("avx2"); }

XLOADER_AVX2 inline __m256i load(const void* address) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(address));
}

// Two sets of weighted sums, as 16-bit samples.
XLOADER_AVX2 inline __m256i narrow(__m256i first, __m256i second) {
  return _mm256_packs_epi32(_mm256_srai_epi32(first, kWeightBits), _mm256_srai_epi32(second, kWeightBits));
}

// Passes the few taps of a usual resize as a constant, so that their loop unrolls and the weights stay in registers.
template <int32_t kMost, typename Work>
void with_small_count(int32_t count, Work work) {
  if (count == kMost) return work(std::integral_constant<int32_t, kMost>());
  if constexpr (kMost > 1) return with_small_count<kMost - 1>(count, work);
  work(count);
}

template <typename Count>
XLOADER_AVX2 void blend_taps(const uint8_t* rows, ptrdiff_t stride, const int16_t* weights, Count count, size_t samples,
                             uint8_t* __restrict out) {
  const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(kWeightOne / 2);
  for (size_t next = 0; next < samples; next += 32) {
    const size_t x = std::min(next, samples - 32);
    __m256i sums[4] = {half, half, half, half};
    for (int32_t tap = 0; tap < count; tap += 2) {
      const bool paired = tap + 1 < count;
      const __m256i pair = _mm256_set1_epi32(weights[tap] | (paired ? weights[tap + 1] << 16 : 0));
      const __m256i upper = load(rows + tap * stride + x), lower = load(rows + (tap + paired) * stride + x);
      const __m256i halves[2] = {_mm256_unpacklo_epi8(upper, lower), _mm256_unpackhi_epi8(upper, lower)};
      for (int i = 0; i < 2; ++i) {
        sums[2 * i] = _mm256_add_epi32(sums[2 * i], _mm256_madd_epi16(_mm256_unpacklo_epi8(halves[i], zero), pair));
        sums[2 * i + 1] =
            _mm256_add_epi32(sums[2 * i + 1], _mm256_madd_epi16(_mm256_unpackhi_epi8(halves[i], zero), pair));
      }
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + x),
                        _mm256_packus_epi16(narrow(sums[0], sums[1]), narrow(sums[2], sums[3])));
  }
}

// Needs `samples` >= 32.
inline void blend_rows(const uint8_t* rows, ptrdiff_t stride, const int16_t* weights, int32_t count, size_t samples,
                       uint8_t* out) {
  with_small_count<4>(count, [&](auto taps) { blend_taps(rows, stride, weights, taps, samples, out); });
}

// Makes eight pixels at a time from four taps at a time. A vector holds pixel i in one half and i + 4 in the other.
class ColumnBlender {
 public:
  static constexpr int32_t kMaxTaps = 64;
  // Bytes past the end of each line that it may read or write.
  static constexpr size_t kSlack = 4 * kMaxTaps + 48;

  ColumnBlender(const ResizeFilter& filter, int channels) : channels_(channels), groups_((filter.max_taps + 3) / 4) {
    const size_t pixels = (filter.size() + 7) / 8 * 8;
    starts_.resize(pixels);
    weights_.resize(pixels * groups_ * 16);
    for (size_t pixel = 0; pixel < filter.size(); ++pixel) {
      starts_[pixel] = static_cast<size_t>(filter.firsts[pixel]) * channels;
      for (int32_t tap = 0; tap < filter.counts[pixel]; ++tap) {
        const size_t vector = ((pixel / 8 * groups_ + tap / 4) * 4 + pixel % 4) * 2 + tap / 2 % 2;
        int16_t* half = &weights_[vector * 16 + pixel / 4 % 2 * 8];
        for (int channel = 0; channel < channels; ++channel)
          half[2 * channel + tap % 2] = filter.weights_of(pixel)[tap];
      }
    }
    for (int byte = 0; byte < 32; ++byte) {
      const int in_half = byte % 16, channel = in_half / 4, tap = in_half / 2 % 2;
      const bool is_sample = byte % 2 == 0 && channel < channels;
      for (int pair = 0; pair < 2; ++pair) spread_[pair][byte] = is_sample ? (2 * pair + tap) * channels + channel : -1;
      squeeze_[byte] = in_half / channels * 4 + in_half % channels;
    }
  }

  void blend(const uint8_t* line, uint8_t* out) const {
    with_small_count<2>(groups_, [&](auto groups) { blend_groups(line, groups, out); });
  }

 private:
  template <typename Count>
  XLOADER_AVX2 void blend_groups(const uint8_t* line, Count groups, uint8_t* __restrict out) const {
    const __m256i spread[2] = {load(spread_[0]), load(spread_[1])}, squeeze = load(squeeze_);
    const __m256i half = _mm256_set1_epi32(kWeightOne / 2);
    const size_t quad = 4 * channels_;
    const int16_t* weights = weights_.data();
    for (const size_t *start = starts_.data(), *end = start + starts_.size(); start != end;
         start += 8, out += 2 * quad) {
      __m256i sums[4] = {half, half, half, half};
      for (int32_t group = 0; group < groups; ++group) {
        const uint8_t* taps = line + group * quad;
        for (int i = 0; i < 4; ++i) {
          const __m256i samples = _mm256_inserti128_si256(
              _mm256_castsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(taps + start[i]))),
              _mm_loadu_si128(reinterpret_cast<const __m128i*>(taps + start[i + 4])), 1);
          for (int pair = 0; pair < 2; ++pair, weights += 16) {
            sums[i] =
                _mm256_add_epi32(sums[i], _mm256_madd_epi16(_mm256_shuffle_epi8(samples, spread[pair]), load(weights)));
          }
        }
      }
      const __m256i pixels =
          _mm256_shuffle_epi8(_mm256_packus_epi16(narrow(sums[0], sums[1]), narrow(sums[2], sums[3])), squeeze);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_castsi256_si128(pixels));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + quad), _mm256_extracti128_si256(pixels, 1));
    }
  }

  size_t channels_;
  int32_t groups_;
  std::vector<size_t> starts_;
  std::vector<int16_t> weights_;
  int8_t spread_[2][32], squeeze_[32];
};

}  // namespace xloader::avx2
#endif
