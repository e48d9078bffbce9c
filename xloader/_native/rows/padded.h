// Takes lists of numbers from a window straight into padded batches.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "common/padding.h"
#include "rows/gather.h"

namespace xloader {

struct Padding {
  std::string_view blank;  // One item.
  int64_t length;          // 0 for the longest row of each step.
  bool truncates;
  bool is_left;
  bool keeps_last;  // Of a row that is truncated.
};

// Step `i` lies at the start of the `i`th slot. Slots are of one size, and aligned.
struct PaddedSteps {
  Buffer slots;
  size_t slot_bytes;
  Buffer lengths;
  std::vector<int64_t> widths;
};

namespace padded {

// Slots are as large as the widest step. Past this many times what the steps need, they are better made one by one.
constexpr int64_t kMaxWaste = 4;
constexpr size_t kRowsAhead = 8;

inline bool has_nulls(const ArrowArray& array) { return array.buffers[0] && array.null_count; }

template <typename Offset>
bool find_rows(const std::vector<const ArrowArray*>& sources, const std::vector<RowIndex>& indices, size_t column,
               size_t item_bytes, std::vector<const uint8_t*>& starts, int64_t* lengths) {
  struct Lists {
    const Offset* offsets;
    const uint8_t* items;
  };
  std::vector<Lists> found;
  for (const ArrowArray* batch : sources) {
    const ArrowArray &lists = *batch->children[column], &items = *lists.children[0];
    if (has_nulls(lists) || has_nulls(items)) return false;
    found.push_back({static_cast<const Offset*>(lists.buffers[1]) + batch->offset + lists.offset,
                     static_cast<const uint8_t*>(items.buffers[1]) + items.offset * item_bytes});
  }
  for (size_t i = 0; i < indices.size(); ++i) {
    if (size_t ahead = i + 4 * kRowsAhead; ahead < indices.size()) {
      prefetch(found[indices[ahead].source].offsets + indices[ahead].start);
    }
    const Lists& lists = found[indices[i].source];
    const Offset* offset = lists.offsets + indices[i].start;
    starts[i] = lists.items + offset[0] * item_bytes;
    lengths[i] = offset[1] - offset[0];
  }
  return true;
}

inline bool find_fixed_rows(const std::vector<const ArrowArray*>& sources, const std::vector<RowIndex>& indices,
                            size_t column, size_t item_bytes, int64_t list_size, std::vector<const uint8_t*>& starts) {
  std::vector<const uint8_t*> firsts;
  for (const ArrowArray* batch : sources) {
    const ArrowArray &lists = *batch->children[column], &items = *lists.children[0];
    if (has_nulls(lists) || has_nulls(items)) return false;
    int64_t first = items.offset + (batch->offset + lists.offset) * list_size;
    firsts.push_back(static_cast<const uint8_t*>(items.buffers[1]) + first * item_bytes);
  }
  for (size_t i = 0; i < indices.size(); ++i) {
    starts[i] = firsts[indices[i].source] + indices[i].start * list_size * item_bytes;
  }
  return true;
}

}  // namespace padded

// Nothing, if these rows need more than a copy: there is a null among the sources, or a row that is too long.
inline std::optional<PaddedSteps> gather_padded(const std::vector<const ArrowArray*>& sources,
                                                const std::vector<RowIndex>& indices, size_t column,
                                                const ArrayLayout& lists, size_t steps, const Padding& padding) {
  const size_t item = padding.blank.size(), rows = indices.size() / steps;
  std::vector<const uint8_t*> starts(indices.size());
  Buffer counted(indices.size() * sizeof(int64_t));
  int64_t* lengths = counted.data<int64_t>();
  if (!rows) return std::nullopt;
  if (lists.kind == ArrayLayout::kFixedList) {
    std::fill_n(lengths, indices.size(), lists.width);
    if (!padded::find_fixed_rows(sources, indices, column, item, lists.width, starts)) return std::nullopt;
  } else {
    auto find_rows = lists.width == 8 ? padded::find_rows<int64_t> : padded::find_rows<int32_t>;
    if (!find_rows(sources, indices, column, item, starts, lengths)) return std::nullopt;
  }

  if (padding.keeps_last && padding.length) {
    for (size_t row = 0; row < starts.size(); ++row) {
      starts[row] += std::max<int64_t>(0, lengths[row] - padding.length) * item;
    }
  }

  std::vector<int64_t> widths;
  int64_t widest = 0, all_widths = 0;
  for (size_t step = 0; step < steps; ++step) {
    int64_t longest = *std::max_element(lengths + step * rows, lengths + (step + 1) * rows);
    if (padding.length && longest > padding.length && !padding.truncates) return std::nullopt;
    widths.push_back(padding.length ? padding.length : longest);
    widest = std::max(widest, widths.back());
    all_widths += widths.back();
  }
  if (static_cast<size_t>(widest) > SIZE_MAX / 4 / (indices.size() * item)) throw std::bad_alloc();
  if (widest * static_cast<int64_t>(steps) > padded::kMaxWaste * all_widths) return std::nullopt;

  size_t slot_bytes = std::max<size_t>(1, (rows * widest * item + kAlignment - 1) / kAlignment) * kAlignment;
  Buffer slots(steps * slot_bytes);
  std::vector<char> blank_row(widest * item);
  for (int64_t i = 0; i < widest; ++i) std::memcpy(&blank_row[i * item], padding.blank.data(), item);
  for (size_t step = 0, row = 0; step < steps; ++step) {
    uint8_t* out = slots.data() + step * slot_bytes;
    for (size_t width = widths[step] * item; row < (step + 1) * rows; ++row, out += width) {
      if (size_t ahead = row + padded::kRowsAhead; ahead < starts.size()) {
        for (size_t byte = 0; byte < std::min<size_t>(lengths[ahead] * item, 512); byte += 64) {
          prefetch(starts[ahead] + byte);
        }
      }
      lengths[row] = std::min(lengths[row], widths[step]);
      pad_row(out, width, starts[row], lengths[row] * item, blank_row.data(), padding.is_left);
    }
  }
  return PaddedSteps{std::move(slots), slot_bytes, std::move(counted), std::move(widths)};
}

}  // namespace xloader
