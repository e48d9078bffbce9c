// Decodes a PNG with libpng, which unlike Pillow never needs the GIL. Declines as `JpegDecoder` does.
#pragma once

#ifdef XLOADER_LIBPNG

#include <png.h>

#include <csetjmp>
#include <cstring>
#include <optional>

#include "common/buffer.h"
#include "pixels/resize.h"

namespace xloader {

class PngDecoder {
 public:
  static constexpr bool kCanReduce = false;

  static bool accepts(const uint8_t* data, size_t size) { return size > 8 && !png_sig_cmp(data, 0, 8); }

  PngDecoder(const uint8_t* data, size_t size) : next_(data), end_(data + size) {
    auto on_error = [](png_structp decoder, png_const_charp) { png_longjmp(decoder, 1); };
    decoder_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error, on_error);
    info_ = png_create_info_struct(decoder_);
  }
  PngDecoder(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&decoder_, &info_, nullptr); }

  std::optional<Size> decode_size() {
    if (!info_) return std::nullopt;
    if (setjmp(png_jmpbuf(decoder_))) return std::nullopt;
    png_set_read_fn(decoder_, this, read_input);
    png_set_keep_unknown_chunks(decoder_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // Colour profiles, text and such.
    png_read_info(decoder_, info_);
    return Size{static_cast<int32_t>(png_get_image_height(decoder_, info_)),
                static_cast<int32_t>(png_get_image_width(decoder_, info_))};
  }

  // The result points into `scratch`.
  std::optional<InputImage<uint8_t>> decode(const StoredCrop& crop, int, int channels, Buffer& scratch) {
    if (setjmp(png_jmpbuf(decoder_))) return std::nullopt;
    return decode_or_longjmp(crop, channels, scratch);
  }

 private:
  // Holds nothing with a destructor while libpng runs, since an error jumps out of it.
  std::optional<InputImage<uint8_t>> decode_or_longjmp(const StoredCrop& crop, int channels, Buffer& scratch) {
    const bool wants_colour = channels >= 3, wants_alpha = channels % 2 == 0;
    if (!wants_colour && png_get_color_type(decoder_, info_) & PNG_COLOR_MASK_COLOR) return std::nullopt;
    if (wants_alpha && png_get_valid(decoder_, info_, PNG_INFO_tRNS)) return std::nullopt;
    png_set_expand(decoder_);
    png_set_strip_16(decoder_);
    if (wants_colour) png_set_gray_to_rgb(decoder_);
    if (wants_alpha) png_set_add_alpha(decoder_, 0xFF, PNG_FILLER_AFTER);
    if (!wants_alpha) png_set_strip_alpha(decoder_);
    const int passes = png_set_interlace_handling(decoder_);
    png_read_update_info(decoder_, info_);

    const size_t height = png_get_image_height(decoder_, info_), stride = png_get_rowbytes(decoder_, info_);
    if (stride != size_t{png_get_image_width(decoder_, info_)} * channels) return std::nullopt;
    if (scratch.capacity() < stride * height) scratch = Buffer(stride * height);
    for (int pass = 0; pass < passes; ++pass) {
      for (size_t row = 0; row < height; ++row) png_read_row(decoder_, scratch.data() + row * stride, nullptr);
    }
    png_read_end(decoder_, nullptr);
    const uint8_t* corner = scratch.data() + crop.rows.start * stride + size_t(crop.columns.start) * channels;
    return InputImage<uint8_t>{corner, static_cast<ptrdiff_t>(stride), channels, 1};
  }

  static void read_input(png_structp decoder, png_bytep out, size_t count) {
    auto* self = static_cast<PngDecoder*>(png_get_io_ptr(decoder));
    if (count > static_cast<size_t>(self->end_ - self->next_)) png_longjmp(decoder, 1);
    std::memcpy(out, self->next_, count);
    self->next_ += count;
  }

  const uint8_t *next_, *end_;
  png_structp decoder_;
  png_infop info_;
};

}  // namespace xloader
#endif
