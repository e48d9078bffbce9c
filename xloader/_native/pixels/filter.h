// The filter of a resize along one axis: for each output pixel, the input pixels (taps) and their weights.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "pixels/geometry.h"

namespace xloader {

// Whole numbers, so that every processor gives the same pixels. 16-bit samples times these still fit 32 bits.
constexpr int kWeightBits = 14;
constexpr int32_t kWeightOne = 1 << kWeightBits;

// Output pixel i blends `counts[i]` input pixels from `firsts[i]` on, counted from `axis.first(reduction)`.
struct ResizeFilter {
  std::vector<int32_t> firsts, counts;
  std::vector<int16_t> weights;
  size_t stride;
  int32_t max_taps = 1;
  bool is_identity;

  ResizeFilter(const Axis& axis, int reduction, bool nearest) : firsts(axis.out), counts(axis.out, 1) {
    is_identity = axis.length == axis.out && reduction == 1 && !axis.reversed;
    const double scale = static_cast<double>(axis.length) / reduction / axis.out;
    const double support = std::max(scale, 1.0);  // A triangle that widens as the image shrinks, against aliasing.
    const double origin = static_cast<double>(axis.start % reduction) / reduction;
    stride = nearest ? 1 : static_cast<size_t>(2 * support) + 2;
    weights.resize(stride * axis.out);
    for (int32_t i = 0; i < axis.out; ++i) {
      const int32_t place = axis.reversed ? axis.out - 1 - i : i;
      if (nearest) {
        firsts[i] = static_cast<int32_t>((2 * int64_t{place} + 1) * axis.length / (2 * int64_t{axis.out}));
        weights[i] = kWeightOne;
      } else {
        blend(i, origin + (place + 0.5) * scale - 0.5, support, axis.count(reduction));
      }
    }
  }

  size_t size() const { return firsts.size(); }
  const int16_t* weights_of(size_t i) const { return &weights[i * stride]; }

 private:
  void blend(int32_t i, double centre, double support, int32_t available) {
    const auto first = static_cast<int32_t>(std::max(0.0, std::floor(centre - support) + 1));
    const auto end = static_cast<int32_t>(std::min<double>(available, std::ceil(centre + support)));
    auto height = [&](int32_t pixel) { return support - std::abs(pixel - centre); };
    double total = 0, so_far = 0;
    for (int32_t pixel = first; pixel < end; ++pixel) total += height(pixel);
    // Rounding the running sum makes the weights add up exactly, so a flat colour stays what it was.
    int32_t given = 0;
    for (int32_t pixel = first; pixel < end; ++pixel) {
      so_far += height(pixel);
      const auto due = static_cast<int32_t>(so_far / total * kWeightOne + 0.5);
      weights[i * stride + (pixel - first)] = static_cast<int16_t>(due - given);
      given = due;
    }
    firsts[i] = first;
    counts[i] = end - first;
    max_taps = std::max(max_taps, counts[i]);
  }
};

}  // namespace xloader
