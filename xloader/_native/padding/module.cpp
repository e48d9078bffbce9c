// Pads a list column into a dense array, for `xl.Pad`. padding.pyi describes the interface.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <stdexcept>

#include "common/padding.h"

namespace nb = nanobind;

namespace {

template <typename T, size_t Dimensions>
using Array = nb::ndarray<T, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;

// Below this, taking the GIL back from a busy training thread costs far more than the copy.
constexpr size_t kMinBytesToReleaseGil = 256 << 10;

void pad(Array<const uint8_t, 2> items, Array<const int64_t, 1> offsets, Array<const uint8_t, 1> blank_row, bool left,
         bool keeps_last, Array<uint8_t, 1> out) {
  const size_t item_bytes = items.shape(1), row_bytes = blank_row.size();
  if (!offsets.size() || out.size() != (offsets.size() - 1) * row_bytes)
    throw std::invalid_argument("wrong output size");
  if (!out.size()) return;
  std::optional<nb::gil_scoped_release> unlocked;
  if (out.size() >= kMinBytesToReleaseGil) unlocked.emplace();

  uint8_t* row = out.data();
  for (const int64_t* offset = offsets.data(); row != out.data() + out.size(); ++offset, row += row_bytes) {
    if (offset[0] < 0 || offset[1] < offset[0] || size_t(offset[1]) > items.shape(0))
      throw std::out_of_range("bad offsets");
    const size_t kept = std::min(size_t(offset[1] - offset[0]) * item_bytes, row_bytes);
    const size_t start = keeps_last ? offset[1] * item_bytes - kept : offset[0] * item_bytes;
    xloader::pad_row(row, row_bytes, items.data() + start, kept, blank_row.data(), left);
  }
}

}  // namespace

NB_MODULE(padding, m) { m.def("pad", pad); }
