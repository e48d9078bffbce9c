// Resizes, mirrors and turns a crop of an image straight into its place in a batch.
#pragma once

#include <array>
#include <cstddef>

#include "pixels/geometry.h"

namespace xloader {

// Interleaved samples, from the first row and column of a crop on. Strides count samples.
template <typename Sample>
struct InputImage {
  const Sample* data;
  ptrdiff_t row_stride;
  int channels;
  int reduction;
};

// A sample becomes `sample * gain + bias`, by its channel.
struct Normalization {
  std::array<float, 4> gain, bias;
};

// `data` holds floats if there is a `normalization`, and otherwise samples of the input's type.
struct OutputImage {
  void* data;
  ptrdiff_t row_stride, column_stride, channel_stride;
  const Normalization* normalization;
};

// For uint8_t and uint16_t.
template <typename Sample>
void resize(const InputImage<Sample>& input, const StoredCrop& crop, bool nearest, const OutputImage& output);

// Makes an image black.
void clear(const OutputImage& output, Size size, int channels, size_t bytes);

}  // namespace xloader
