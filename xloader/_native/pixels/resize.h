// Resizes, mirrors and turns a crop of an image straight into its place in a batch.
#pragma once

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

template <typename Sample>
struct OutputImage {
  Sample* data;
  ptrdiff_t row_stride, column_stride, channel_stride;
};

// For uint8_t and uint16_t.
template <typename Sample>
void resize(const InputImage<Sample>& input, const StoredCrop& crop, bool nearest, const OutputImage<Sample>& output);

}  // namespace xloader
