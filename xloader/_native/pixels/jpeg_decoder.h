// Decodes only the part of a JPEG that a crop needs, with libjpeg-turbo.
//
// A fast path for ordinary files. At anything unusual, even a warning, it declines, and `EncodedImage` in Python
// then reads the image or says what is wrong with it.
#pragma once

#ifdef XLOADER_LIBJPEG_TURBO

#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <optional>

#include <jpeglib.h>

#include "common/buffer.h"
#include "pixels/resize.h"

namespace xloader {

// One for each image: libjpeg would carry tables over from one file to the next.
class JpegDecoder {
 public:
  static constexpr bool kCanReduce = true;

  static bool accepts(const uint8_t* data, size_t size) { return size > 2 && data[0] == 0xFF && data[1] == 0xD8; }

  JpegDecoder(const uint8_t* data, size_t size) : data_(data), size_(size) {
    decoder_.err = jpeg_std_error(&errors_);
    decoder_.client_data = &on_error_;
    errors_.error_exit = [](j_common_ptr decoder) {
      std::longjmp(*static_cast<std::jmp_buf*>(decoder->client_data), 1);
    };
    errors_.emit_message = [](j_common_ptr decoder, int level) {
      if (level < 0) decoder->err->error_exit(decoder);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&decoder_); }

  std::optional<Size> decode_size() {
    if (setjmp(on_error_)) return std::nullopt;
    jpeg_create_decompress(&decoder_);
    jpeg_mem_src(&decoder_, data_, size_);
    jpeg_read_header(&decoder_, TRUE);
    return Size{static_cast<int32_t>(decoder_.image_height), static_cast<int32_t>(decoder_.image_width)};
  }

  // The result points into `scratch`.
  std::optional<InputImage<uint8_t>> decode(const StoredCrop& crop, int reduction, int channels, Buffer& scratch) {
    if (setjmp(on_error_)) return std::nullopt;
    return decode_or_longjmp(crop, reduction, channels, scratch);
  }

 private:
  // Holds nothing with a destructor while libjpeg runs, since an error jumps out of it.
  std::optional<InputImage<uint8_t>> decode_or_longjmp(const StoredCrop& crop, int reduction, int channels,
                                                       Buffer& scratch) {
    if (channels == 2) return std::nullopt;
    decoder_.out_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_EXT_RGBA;
    decoder_.scale_num = 1;
    decoder_.scale_denom = reduction;
    jpeg_start_decompress(&decoder_);

    // Colour is interpolated from neighbouring columns, so a crop's edge needs a few of them to be exact.
    constexpr JDIMENSION kMargin = 4;
    const JDIMENSION first = crop.columns.first(reduction), top = crop.rows.first(reduction);
    const JDIMENSION height = crop.rows.count(reduction);
    JDIMENSION left = first - std::min(first, kMargin);
    JDIMENSION width = std::min(decoder_.output_width, first + crop.columns.count(reduction) + kMargin) - left;
    jpeg_crop_scanline(&decoder_, &left, &width);
    if (top) jpeg_skip_scanlines(&decoder_, top);

    const size_t stride = size_t{width} * channels;
    if (scratch.capacity() < stride * height) scratch = Buffer(stride * height);
    for (JDIMENSION done = 0; done < height;) {
      JSAMPROW rows[16];
      const JDIMENSION count = std::min<JDIMENSION>(16, height - done);
      for (JDIMENSION row = 0; row < count; ++row) rows[row] = scratch.data() + (done + row) * stride;
      const JDIMENSION read = jpeg_read_scanlines(&decoder_, rows, count);
      if (!read) return std::nullopt;
      done += read;
    }
    if (!reaches_its_end()) return std::nullopt;
    return InputImage<uint8_t>{scratch.data() + (first - left) * channels, static_cast<ptrdiff_t>(stride), channels,
                               reduction};
  }

  // The rows below the crop are not decoded, but a file cut short among them must still be noticed.
  bool reaches_its_end() {
    if (jpeg_input_complete(&decoder_) || decoder_.unread_marker == JPEG_EOI) return true;
    const uint8_t *next = decoder_.src->next_input_byte, *last = data_ + size_ - 1;
    while (next < last && (next = static_cast<const uint8_t*>(std::memchr(next, 0xFF, last - next)))) {
      const uint8_t marker = *++next;
      const bool is_scan_data = marker == 0 || marker == 0xFF || (marker & ~7) == JPEG_RST0;
      if (!is_scan_data) return marker == JPEG_EOI;
    }
    return false;
  }

  const uint8_t* data_;
  size_t size_;
  jpeg_decompress_struct decoder_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_;
};

}  // namespace xloader
#endif
