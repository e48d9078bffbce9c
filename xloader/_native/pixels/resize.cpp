#include "pixels/resize.h"

#include <cstring>
#include <memory>
#include <type_traits>
#include <vector>

#include "pixels/avx2.h"
#include "pixels/filter.h"

namespace xloader {
namespace {

// Calls `work` with the number of channels as a constant, so that its loops unroll.
template <typename Work>
void with_channels(int channels, Work work) {
  if (channels == 1) work(std::integral_constant<int, 1>());
  if (channels == 2) work(std::integral_constant<int, 2>());
  if (channels == 3) work(std::integral_constant<int, 3>());
  if (channels == 4) work(std::integral_constant<int, 4>());
}

template <typename Sample>
void blend_rows(const Sample* rows, ptrdiff_t stride, const int16_t* weights, int32_t count, size_t samples,
                Sample* out) {
  if (count == 1) return static_cast<void>(std::memcpy(out, rows, samples * sizeof(Sample)));
#ifdef XLOADER_AVX2
  if constexpr (sizeof(Sample) == 1) {
    if (samples >= 32 && avx2::is_available()) return avx2::blend_rows(rows, stride, weights, count, samples, out);
  }
#endif
  constexpr size_t kRun = 256;
  for (size_t start = 0; start < samples; start += kRun) {
    const size_t run = std::min(kRun, samples - start);
    int32_t sums[kRun];
    std::fill_n(sums, run, kWeightOne / 2);
    for (int32_t tap = 0; tap < count; ++tap) {
      const Sample* row = rows + tap * stride + start;
      for (size_t x = 0; x < run; ++x) sums[x] += row[x] * weights[tap];
    }
    for (size_t x = 0; x < run; ++x) out[start + x] = static_cast<Sample>(sums[x] >> kWeightBits);
  }
}

template <typename Sample>
class ColumnBlender {
 public:
  ColumnBlender(const ResizeFilter& filter, int channels) : filter_(filter), channels_(channels) {
#ifdef XLOADER_AVX2
    if (sizeof(Sample) == 1 && !filter.is_identity && filter.max_taps <= avx2::ColumnBlender::kMaxTaps &&
        avx2::is_available()) {
      avx2_ = std::make_unique<avx2::ColumnBlender>(filter, channels);
      slack = avx2::ColumnBlender::kSlack;
    }
#endif
  }

  void blend(const Sample* line, Sample* out) const {
#ifdef XLOADER_AVX2
    if constexpr (sizeof(Sample) == 1) {
      if (avx2_) return avx2_->blend(line, out);
    }
#endif
    with_channels(channels_, [&](auto constant) {
      constexpr int channels = decltype(constant)::value;
      for (size_t pixel = 0, pixels = filter_.size(); pixel < pixels; ++pixel) {
        const Sample* from = line + static_cast<size_t>(filter_.firsts[pixel]) * channels;
        const int16_t* weights = filter_.weights_of(pixel);
        int32_t sums[channels] = {};
        for (int32_t tap = 0; tap < filter_.counts[pixel]; ++tap, from += channels) {
          for (int channel = 0; channel < channels; ++channel) sums[channel] += from[channel] * weights[tap];
        }
        for (int32_t sum : sums) *out++ = static_cast<Sample>((sum + kWeightOne / 2) >> kWeightBits);
      }
    });
  }

  size_t slack = 0;

 private:
  const ResizeFilter& filter_;
  int channels_;
#ifdef XLOADER_AVX2
  std::unique_ptr<avx2::ColumnBlender> avx2_;
#endif
};

template <typename Sample>
void store(const Sample* line, ptrdiff_t pixels, int channels, Sample* out, const OutputImage& output) {
  const ptrdiff_t column_stride = output.column_stride, channel_stride = output.channel_stride;
  if (column_stride == channels && (channels == 1 || channel_stride == 1)) {
    return static_cast<void>(std::memcpy(out, line, pixels * channels * sizeof(Sample)));
  }
  with_channels(channels, [=](auto channels) {
    for (ptrdiff_t pixel = 0; pixel < pixels; ++pixel) {
      for (int channel = 0; channel < channels; ++channel) {
        out[pixel * column_stride + channel * channel_stride] = line[pixel * channels + channel];
      }
    }
  });
}

template <typename Sample>
void store_normalized(const Sample* line, ptrdiff_t pixels, int channels, float* __restrict out,
                      const OutputImage& output) {
  const ptrdiff_t column_stride = output.column_stride, channel_stride = output.channel_stride;
  const auto gain = output.normalization->gain, bias = output.normalization->bias;
  with_channels(channels, [&](auto constant) {
    constexpr int channels = decltype(constant)::value;
    auto write = [&](ptrdiff_t across, ptrdiff_t deep) {
      for (ptrdiff_t pixel = 0; pixel < pixels; ++pixel) {
        for (int channel = 0; channel < channels; ++channel) {
          out[pixel * across + channel * deep] = line[pixel * channels + channel] * gain[channel] + bias[channel];
        }
      }
    };
    // With constant strides, the usual layouts vectorise.
    if (column_stride == channels && channel_stride == 1) return write(channels, 1);
    if (column_stride == 1) return write(1, channel_stride);
    write(column_stride, channel_stride);
  });
}

}  // namespace

void clear(const OutputImage& output, Size size, int channels, size_t bytes) {
  if (!output.normalization) return static_cast<void>(std::memset(output.data, 0, bytes));
  const std::vector<uint8_t> black(static_cast<size_t>(size.width) * channels);
  for (ptrdiff_t row = 0; row < size.height; ++row) {
    float* out = static_cast<float*>(output.data) + row * output.row_stride;
    store_normalized(black.data(), size.width, channels, out, output);
  }
}

// Rows are blended first: that pass vectorises best, and it leaves the other only the output's rows to do.
template <typename Sample>
void resize(const InputImage<Sample>& input, const StoredCrop& crop, bool nearest, const OutputImage& output) {
  const ResizeFilter rows(crop.rows, input.reduction, nearest), columns(crop.columns, input.reduction, nearest);
  const ColumnBlender<Sample> blender(columns, input.channels);
  const size_t samples = static_cast<size_t>(crop.columns.count(input.reduction)) * input.channels;
  std::vector<Sample> line(samples + blender.slack), resized(columns.size() * input.channels + blender.slack);
  for (ptrdiff_t row = 0; row < crop.rows.out; ++row) {
    const Sample* from = input.data + rows.firsts[row] * input.row_stride;
    blend_rows(from, input.row_stride, rows.weights_of(row), rows.counts[row], samples, line.data());
    if (!columns.is_identity) blender.blend(line.data(), resized.data());
    const Sample* done = columns.is_identity ? line.data() : resized.data();
    const ptrdiff_t start = row * output.row_stride;
    if (output.normalization) {
      store_normalized(done, crop.columns.out, input.channels, static_cast<float*>(output.data) + start, output);
    } else {
      store(done, crop.columns.out, input.channels, static_cast<Sample*>(output.data) + start, output);
    }
  }
}

template void resize(const InputImage<uint8_t>&, const StoredCrop&, bool, const OutputImage&);
template void resize(const InputImage<uint16_t>&, const StoredCrop&, bool, const OutputImage&);

}  // namespace xloader
