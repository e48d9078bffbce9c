// Which part of an image is kept, and where it lands. Follows from the image's size and the row's key alone.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

namespace xloader {

struct Size {
  int32_t height, width;
};

struct Box {
  int32_t top, left, height, width;
};

enum class CropMode { kStretch, kCenter, kRandom, kPad };

// A row of the geometry table, in the upright image's pixels.
struct Geometry {
  Size size;
  Box crop;
  Box placed;
  int32_t flipped;
};

// A random generator of our own, so that no library's version decides a crop.
class SplitMix64 {
 public:
  explicit SplitMix64(uint64_t key) : state_(key) {}

  double uniform() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
  }
  double between(double low, double high) { return low + (high - low) * uniform(); }
  int32_t up_to(int32_t high) { return std::min(high, static_cast<int32_t>(uniform() * (high + 1.0))); }

 private:
  uint64_t state_;
};

// The largest box of this aspect ratio in the middle of `within`, with its sides scaled by `fraction`.
inline Box centered_box(Size within, double aspect, double fraction = 1) {
  auto side = [&](double wanted, double limit) {
    return static_cast<int32_t>(std::max(1.0, std::round(std::min(wanted, limit) * fraction)));
  };
  int32_t height = side(within.width / aspect, within.height), width = side(within.height * aspect, within.width);
  return {(within.height - height) / 2, (within.width - width) / 2, height, width};
}

inline double aspect_of(Size size) { return static_cast<double>(size.width) / size.height; }

using Interval = std::pair<double, double>;

// A share of the area within `scale`, at a log-uniform aspect ratio within `ratio`. After ten misses, the centre.
inline Box random_crop(Size size, Interval scale, Interval ratio, SplitMix64& random) {
  const double middle = std::sqrt(ratio.first * ratio.second);
  for (int attempt = 0; attempt < 10; ++attempt) {
    double area = random.between(scale.first, scale.second) * size.height * size.width;
    double aspect = middle * std::pow(ratio.second / middle, random.between(-1, 1));
    auto height = static_cast<int32_t>(std::lround(std::sqrt(area / aspect)));
    auto width = static_cast<int32_t>(std::lround(std::sqrt(area * aspect)));
    if (height < 1 || width < 1 || height > size.height || width > size.width) continue;
    int32_t top = random.up_to(size.height - height);
    return {top, random.up_to(size.width - width), height, width};
  }
  return centered_box(size, std::clamp(aspect_of(size), ratio.first, ratio.second));
}

// Chooses each image's crop and flip.
struct Cropper {
  Size out;
  CropMode crop;
  double fraction;
  Interval scale, ratio;
  bool flip;

  Geometry choose(Size size, uint64_t key) const {
    SplitMix64 random(key);
    bool heads = random.uniform() < 0.5;  // Always drawn first: neither of flip and crop then moves the other.
    Geometry geometry{size, {0, 0, size.height, size.width}, {0, 0, out.height, out.width}, flip && heads};
    if (crop == CropMode::kCenter) geometry.crop = centered_box(size, aspect_of(out), fraction);
    if (crop == CropMode::kRandom) geometry.crop = random_crop(size, scale, ratio, random);
    if (crop == CropMode::kPad) geometry.placed = centered_box(out, aspect_of(size));
    return geometry;
  }
};

// A run of stored pixels along one axis, and how many pixels it becomes.
struct Axis {
  int32_t start, length, out;
  bool reversed;

  // The run in an image decoded at 1/reduction of its size.
  int32_t first(int reduction) const { return start / reduction; }
  int32_t count(int reduction) const { return (start + length - 1) / reduction + 1 - first(reduction); }
};

// EXIF's orientations, numbered 1 to 8.
inline bool is_transposed(int orientation) { return orientation >= 5 && orientation <= 8; }

inline Size upright(Size stored, int orientation) {
  return is_transposed(orientation) ? Size{stored.width, stored.height} : stored;
}

// A crop in the stored image's rows and columns: a `Geometry` with EXIF's turn undone.
struct StoredCrop {
  Axis rows, columns;

  StoredCrop(const Geometry& geometry, int orientation)
      : rows{geometry.crop.top, geometry.crop.height, geometry.placed.height, false},
        columns{geometry.crop.left, geometry.crop.width, geometry.placed.width, geometry.flipped != 0} {
    if (is_transposed(orientation)) std::swap(rows, columns);
    Size stored = upright(geometry.size, orientation);
    if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) mirror(rows, stored.height);
    if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) mirror(columns, stored.width);
  }

  // By how much a JPEG decoder may shrink the image, which is far cheaper than resizing it. It filters differently
  // from the resize, so the resize is left a share of the work.
  int jpeg_reduction() const {
    constexpr double kLeftToResize = 1.5;
    constexpr int32_t kMinReducedSide = 64;  // Below this, two of a decoder's scales can give the same size.
    auto allows = [](const Axis& axis, int reduction) {
      return axis.length >= std::max<double>(kMinReducedSide, kLeftToResize * axis.out * reduction);
    };
    int reduction = 8;
    while (reduction > 1 && !(allows(rows, reduction) && allows(columns, reduction))) reduction /= 2;
    return reduction;
  }

 private:
  static void mirror(Axis& axis, int32_t extent) {
    axis.start = extent - axis.start - axis.length;
    axis.reversed = !axis.reversed;
  }
};

}  // namespace xloader
