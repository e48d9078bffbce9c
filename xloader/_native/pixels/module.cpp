#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <chrono>
#include <cstring>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "common/capsule.h"
#include "pixels/framing.h"
#include "pixels/jpeg_reader.h"
#include "pixels/png_reader.h"
#include "pixels/resize.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

template <typename T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Images = nb::ndarray<nb::ndim<4>, nb::device::cpu>;
using Pixels = nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
using Framings = nb::ndarray<int32_t, nb::shape<-1, sizeof(Framing) / sizeof(int32_t)>, nb::c_contig, nb::device::cpu>;
using Sides = std::pair<int32_t, int32_t>;

// Below this many samples, taking the GIL back from a busy training thread costs far more than the work.
constexpr size_t kSamplesWorthUnlocking = 32 << 10;
// The longest that one call keeps its thread from seeing that it should stop.
constexpr std::chrono::milliseconds kLongestCall(200);

void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

template <typename Work>
bool with_linked_reader([[maybe_unused]] const uint8_t* data, [[maybe_unused]] size_t size,
                        [[maybe_unused]] Work work) {
#ifdef XLOADER_LIBJPEG_TURBO
  if (JpegReader::accepts(data, size)) return work(JpegReader(data, size));
#endif
#ifdef XLOADER_LIBPNG
  if (PngReader::accepts(data, size)) return work(PngReader(data, size));
#endif
  return false;
}

class Canvas {
 public:
  Canvas(Images images, Framings framings, Vector<uint64_t> keys, Crop crop, double fraction, bool flip, bool nearest)
      : images_(images), framings_(framings), keys_(keys), nearest_(nearest) {
    framer_ = {{static_cast<int32_t>(images.shape(1)), static_cast<int32_t>(images.shape(2))}, crop, fraction, flip};
    channels_ = static_cast<int>(images.shape(3));
    is_8_bit_ = images.dtype() == nb::dtype<uint8_t>();
    require(is_8_bit_ || images.dtype() == nb::dtype<uint16_t>(), "images must be uint8 or uint16");
    require(channels_ >= 1 && channels_ <= 4 && images.shape(1) && images.shape(2), "images have the wrong shape");
    require(framings.shape(0) == images.shape(0) && keys.size() == images.shape(0), "row counts differ");
  }

  int jpeg_reduction(size_t row, Sides stored, int orientation) {
    return reduction_for(frame(row, {stored.first, stored.second}, orientation));
  }

  void paint(size_t row, Pixels pixels, Sides stored, int orientation, int reduction) {
    const Region region = frame(row, {stored.first, stored.second}, orientation);
    require(reduction == 1 || reduction == reduction_for(region), "wrong reduction");
    auto reduced = [&](int32_t side) { return static_cast<size_t>((side - 1) / reduction + 1); };
    require(pixels.shape(0) == reduced(stored.first) && pixels.shape(1) == reduced(stored.second) &&
                pixels.shape(2) == images_.shape(3) && pixels.dtype() == images_.dtype(),
            "pixels do not match the image");
    std::optional<nb::gil_scoped_release> unlocked;
    if (pixels.size() + images_.size() / images_.shape(0) >= kSamplesWorthUnlocking) unlocked.emplace();
    auto paint_from = [&](auto* data) {
      const auto stride = static_cast<ptrdiff_t>(pixels.shape(1) * channels_);
      data += region.rows.first(reduction) * stride + ptrdiff_t{region.columns.first(reduction)} * channels_;
      using Sample = std::decay_t<decltype(*data)>;
      place(row, Source<Sample>{data, stride, channels_, reduction}, region, orientation);
    };
    if (is_8_bit_) return paint_from(static_cast<const uint8_t*>(pixels.data()));
    paint_from(static_cast<const uint16_t*>(pixels.data()));
  }

  // Takes many rows in one call: each return to Python may wait milliseconds for the GIL.
  std::pair<size_t, bool> paint_encoded(size_t row, Vector<uint8_t> data, Vector<int64_t> offsets,
                                        Vector<uint8_t> orientations, uint64_t most_pixels,
                                        std::optional<Sides> expected) {
    const size_t rows = keys_.size();
    require(is_8_bit_ && row < rows && offsets.size() == rows + 1 && orientations.size() == rows, "wrong arguments");
    const auto pause = std::chrono::steady_clock::now() + kLongestCall;
    std::optional<nb::gil_scoped_release> unlocked;
    Buffer scratch;
    auto paint_with = [&](auto&& reader) {
      if (!unlocked) unlocked.emplace();
      const std::optional<Size> stored = reader.read_size();
      if (!stored || uint64_t(stored->height) * stored->width > most_pixels) return false;
      const Size size = upright(*stored, orientations(row));
      if (expected && *expected != Sides{size.height, size.width}) return false;
      const Region region = frame(row, *stored, orientations(row));
      const auto source = reader.read(region, reader.kCanReduce ? reduction_for(region) : 1, channels_, scratch);
      if (source) place(row, *source, region, orientations(row));
      return source.has_value();
    };
    do {
      const int64_t start = offsets(row), end = offsets(row + 1);
      require(0 <= start && start <= end && size_t(end) <= data.size(), "bad offsets");
      if (!with_linked_reader(data.data() + start, end - start, paint_with)) return {row, true};
    } while (++row < rows && std::chrono::steady_clock::now() < pause);
    return {row, false};
  }

 private:
  Framing& framing_of(size_t row) { return reinterpret_cast<Framing*>(framings_.data())[row]; }

  Region frame(size_t row, Size stored, int orientation) {
    require(row < keys_.size() && stored.height > 0 && stored.width > 0, "no such row, or an empty image");
    framing_of(row) = framer_.frame(upright(stored, orientation), keys_(row));
    return Region(framing_of(row), orientation);
  }

  int reduction_for(const Region& region) const { return nearest_ ? 1 : region.jpeg_reduction(); }

  template <typename Sample>
  void place(size_t row, const Source<Sample>& source, const Region& region, int orientation) {
    Target<Sample> target{static_cast<Sample*>(images_.data()) + row * images_.stride(0), images_.stride(1),
                          images_.stride(2), images_.stride(3)};
    if (framer_.crop == Crop::kPad) std::memset(target.data, 0, images_.nbytes() / images_.shape(0));
    const Box& placed = framing_of(row).placed;
    target.data += placed.top * target.row_stride + placed.left * target.column_stride;
    if (is_transposed(orientation)) std::swap(target.row_stride, target.column_stride);
    resize(source, region, nearest_, target);
  }

  Images images_;
  Framings framings_;
  Vector<uint64_t> keys_;
  Framer framer_;
  int channels_;
  bool nearest_, is_8_bit_;
};

struct Decoded {
  Buffer samples;
  Size size;
};

nb::object to_numpy(std::unique_ptr<Decoded> image, int channels) {
  const size_t shape[] = {size_t(image->size.height), size_t(image->size.width), size_t(channels)};
  uint8_t* samples = image->samples.data();
  nb::capsule owner(image.release(), [](void* address) noexcept { delete static_cast<Decoded*>(address); });
  return nb::cast(nb::ndarray<nb::numpy, uint8_t>(samples, channels == 1 ? 2 : 3, shape, owner));
}

std::pair<nb::list, bool> decode_each(size_t row, Vector<uint8_t> data, Vector<int64_t> offsets, int channels,
                                      uint64_t most_pixels, std::optional<Sides> expected) {
  require(row + 1 < offsets.size() && channels >= 1 && channels <= 4, "wrong arguments");
  const auto pause = std::chrono::steady_clock::now() + kLongestCall;
  std::optional<nb::gil_scoped_release> unlocked;
  std::vector<std::unique_ptr<Decoded>> images;
  auto decode_with = [&](auto&& reader) {
    if (!unlocked) unlocked.emplace();
    const std::optional<Size> size = reader.read_size();
    if (!size || uint64_t(size->height) * size->width > most_pixels) return false;
    if (expected && *expected != Sides{size->height, size->width}) return false;
    const Box whole{0, 0, size->height, size->width};
    Buffer samples;  // A whole image fills it from its start, without gaps.
    if (!reader.read(Region({*size, whole, whole, false}, 1), 1, channels, samples)) return false;
    images.emplace_back(new Decoded{std::move(samples), *size});
    return true;
  };
  bool declined;
  do {
    const int64_t start = offsets(row), end = offsets(row + 1);
    require(0 <= start && start <= end && size_t(end) <= data.size(), "bad offsets");
    declined = !with_linked_reader(data.data() + start, end - start, decode_with);
  } while (!declined && ++row + 1 < offsets.size() && std::chrono::steady_clock::now() < pause);
  unlocked.reset();
  nb::list arrays;
  for (auto& image : images) arrays.append(to_numpy(std::move(image), channels));
  return {arrays, declined};
}

}  // namespace

NB_MODULE(pixels, m) {
  nb::set_leak_warnings(false);
  adopt_pool();
  nb::enum_<Crop>(m, "Crop")
      .value("stretch", Crop::kStretch)
      .value("center", Crop::kCenter)
      .value("random", Crop::kRandom)
      .value("pad", Crop::kPad);
  nb::class_<Canvas>(m, "Canvas")
      .def(nb::init<Images, Framings, Vector<uint64_t>, Crop, double, bool, bool>())
      .def("jpeg_reduction", &Canvas::jpeg_reduction)
      .def("paint", &Canvas::paint)
      .def("paint_encoded", &Canvas::paint_encoded);
  m.def("decode_each", decode_each);
  nb::list linked;
#ifdef XLOADER_LIBJPEG_TURBO
  linked.append("libjpeg-turbo");
#endif
#ifdef XLOADER_LIBPNG
  linked.append("libpng");
#endif
  m.attr("LINKED") = linked;
}
