#include "rows/gather.h"

#include <limits>
#include <stdexcept>
#include <string_view>

#include "common/non_temporal.h"
#include "rows/packing.h"

namespace xloader {
namespace {

int64_t fixed_width(std::string_view format) {
  auto is_one_of = [&](std::string_view letters) { return letters.find(format[0]) != letters.npos; };
  if (format.size() == 1) {
    if (is_one_of("cC")) return 1;
    if (is_one_of("sSe")) return 2;
    if (is_one_of("iIf")) return 4;
    if (is_one_of("lLg")) return 8;
  } else if (format[0] == 'w') {
    return std::stoll(std::string(format.substr(2)));
  } else if (format[0] == 'd') {  // "d:precision,scale", then ",bits" unless they are 128.
    size_t last_comma = format.rfind(',');
    return last_comma == format.find(',') ? 16 : std::stoll(std::string(format.substr(last_comma + 1))) / 8;
  } else if (format[0] == 't') {
    if (format == "tdD" || format == "tts" || format == "ttm" || format == "tiM") return 4;
    return format == "tin" ? 16 : 8;
  }
  throw std::invalid_argument("cannot gather the Arrow type " + std::string(format));
}

// A source array, with the offsets of its ancestors folded into its own.
struct Source {
  const ArrowArray* array;
  int64_t offset;

  template <typename T>
  const T* buffer(int index) const {
    return static_cast<const T*>(array->buffers[index]);
  }
};
using Sources = std::vector<Source>;

// `scale` is the child's rows for each row of the parent, or 0 where the parent's offsets point into the child.
Sources children_of(const Sources& parents, size_t index, int64_t scale) {
  Sources children;
  children.reserve(parents.size());
  for (const Source& parent : parents) {
    const ArrowArray* child = parent.array->children[index];
    children.push_back({child, child->offset + parent.offset * scale});
  }
  return children;
}

// Rows of a window are scattered over more memory than the caches hold, so each is asked for this many rows early.
constexpr size_t kPrefetchDistance = 32;
constexpr int64_t kLongRun = 32 << 10;  // Mostly a block on its way into a window, which is not read soon.

// An absent bitmap counts as all ones. Returns the number of ones.
template <typename Range>
int64_t gather_bits(const Sources& sources, int buffer, const std::vector<Range>& ranges, int64_t rows, Buffer& out) {
  std::vector<std::pair<const uint8_t*, int64_t>> bitmaps;
  bitmaps.reserve(sources.size());
  for (const Source& source : sources) bitmaps.emplace_back(source.buffer<uint8_t>(buffer), source.offset);
  out = Buffer((rows / 64 + 1) * sizeof(uint64_t));
  uint64_t* words = out.data<uint64_t>();
  uint64_t word = 0, row = 0, ones = 0;
  for (size_t i = 0, count = ranges.size(); i < count; ++i) {
    if (i + kPrefetchDistance < count) {
      const Range& ahead = ranges[i + kPrefetchDistance];
      if (auto [from, offset] = bitmaps[ahead.source]; from) prefetch(from + ((offset + ahead.start) >> 3));
    }
    auto [from, offset] = bitmaps[ranges[i].source];
    for (int64_t at = offset + ranges[i].start, end = at + ranges[i].length; at < end; ++at) {
      uint64_t bit = from ? (from[at >> 3] >> (at & 7)) & 1 : 1;
      word |= bit << (row % 64);
      ones += bit;
      if (++row % 64 == 0) *words++ = std::exchange(word, 0);
    }
  }
  *words = word;
  return static_cast<int64_t>(ones);
}

template <typename Range, typename Width>
void copy_values(const std::vector<const uint8_t*>& bases, const std::vector<Range>& ranges, Width width,
                 uint8_t* __restrict out) {
  const uint8_t* const* base = bases.data();
  const Range* range = ranges.data();
  for (size_t i = 0, count = ranges.size(); i < count; ++i) {
    if (i + kPrefetchDistance < count) {
      const Range& ahead = range[i + kPrefetchDistance];
      prefetch(base[ahead.source] + ahead.start * static_cast<int64_t>(width));
    }
    int64_t bytes = range[i].length * width;
    const uint8_t* in = base[range[i].source] + range[i].start * static_cast<int64_t>(width);
    if (std::is_same_v<Range, RowRange> && bytes >= kLongRun) {
      NonTemporalWriter::copy_value(out, in, bytes);
    } else {
      std::memcpy(out, in, bytes);
    }
    out += bytes;
  }
}

template <typename Range>
Buffer gather_values(const Sources& sources, int buffer, const std::vector<Range>& ranges, int64_t rows,
                     int64_t width) {
  std::vector<const uint8_t*> bases;
  bases.reserve(sources.size());
  for (const Source& source : sources) bases.push_back(source.buffer<uint8_t>(buffer) + source.offset * width);
  Buffer out(rows * width);
  const NonTemporalWriter publishes_long_runs;
  if (width) with_width(width, [&](auto known) { copy_values(bases, ranges, known, out.data()); });
  return out;
}

// Writes the new offsets, and lists in `items` the values that they cover. Returns how many those are.
template <typename Offset, typename Range>
int64_t gather_offsets(const Sources& sources, const std::vector<Range>& ranges, int64_t rows, Buffer& out,
                       std::vector<RowRange>& items) {
  out = Buffer((rows + 1) * sizeof(Offset));
  Offset* next = out.data<Offset>();
  *next++ = 0;
  items.reserve(ranges.size());
  int64_t total = 0;
  std::vector<const Offset*> bases;
  bases.reserve(sources.size());
  for (const Source& source : sources) bases.push_back(source.buffer<Offset>(1) + source.offset);
  for (size_t at = 0, count = ranges.size(); at < count; ++at) {
    if (at + kPrefetchDistance < count) {
      const Range& ahead = ranges[at + kPrefetchDistance];
      prefetch(bases[ahead.source] + ahead.start);
    }
    const Range& range = ranges[at];
    const Offset* offsets = bases[range.source] + range.start;
    int64_t first = offsets[0], length = offsets[range.length] - first;
    if (total + length > std::numeric_limits<Offset>::max()) {
      throw std::overflow_error("a column of one batch holds over 2 GiB, or over 2**31 items");
    }
    for (int64_t i = 1; i <= range.length; ++i) *next++ = static_cast<Offset>(total + offsets[i] - first);
    if (length) items.push_back({first, length, range.source});
    total += length;
  }
  return total;
}

// As `gather_offsets`. Neighbouring views that overlap go on sharing their items, unless they are taken one by one.
template <typename Range>
int64_t gather_views(const Sources& sources, const std::vector<Range>& ranges, int64_t rows, Column& out,
                     std::vector<RowRange>& items) {
  int32_t* offsets = out.buffers.emplace_back(rows * sizeof(int32_t)).template data<int32_t>();
  int32_t* sizes = out.buffers.emplace_back(rows * sizeof(int32_t)).template data<int32_t>();
  int64_t total = 0;
  for (const Range& range : ranges) {
    const Source& source = sources[range.source];
    for (int64_t i = 0, row = source.offset + range.start; i < range.length; ++i, ++row) {
      const int64_t start = source.buffer<int32_t>(1)[row], size = source.buffer<int32_t>(2)[row];
      if (!i || start < items.back().start || start > items.back().start + items.back().length) {
        items.push_back({start, 0, range.source});
      }
      RowRange& run = items.back();
      const int64_t before = total - run.length;
      run.length = std::max(run.length, start + size - run.start);
      total = before + run.length;
      if (total > INT32_MAX) throw std::overflow_error("the windows of one batch hold over 2**31 rows");
      *offsets++ = static_cast<int32_t>(before + start - run.start);
      *sizes++ = static_cast<int32_t>(size);
    }
  }
  return total;
}

// A column that has only its first buffer so far.
template <typename Range>
Column gather_validity(const Sources& sources, const std::vector<Range>& ranges, int64_t rows) {
  Column out;
  out.length = rows;
  out.buffers.emplace_back();
  auto may_hold_nulls = [](const Source& source) { return source.array->null_count && source.array->buffers[0]; };
  if (std::any_of(sources.begin(), sources.end(), may_hold_nulls)) {
    out.null_count = rows - gather_bits(sources, 0, ranges, rows, out.buffers[0]);
  }
  return out;
}

template <typename Range>
Column gather_column(const ArrayLayout& layout, const Sources& sources, const std::vector<Range>& ranges,
                     int64_t rows) {
  if (layout.kind == ArrayLayout::kNull) return {rows, rows, {}, {}};
  Column out = gather_validity(sources, ranges, rows);
  std::vector<RowRange> items;
  auto gather_any_offsets = [&] {
    Buffer& offsets = out.buffers.emplace_back();
    return layout.width == 4 ? gather_offsets<int32_t>(sources, ranges, rows, offsets, items)
                             : gather_offsets<int64_t>(sources, ranges, rows, offsets, items);
  };
  switch (layout.kind) {
    case ArrayLayout::kBits:
      gather_bits(sources, 1, ranges, rows, out.buffers.emplace_back());
      break;
    case ArrayLayout::kFixed:
      out.buffers.push_back(gather_values(sources, 1, ranges, rows, layout.width));
      break;
    case ArrayLayout::kBytes: {
      int64_t bytes = gather_any_offsets();
      Sources unshifted = sources;
      for (Source& source : unshifted) source.offset = 0;
      out.buffers.push_back(gather_values(unshifted, 2, items, bytes, 1));
      break;
    }
    case ArrayLayout::kList: {
      int64_t count = gather_any_offsets();
      out.children.push_back(gather_column(layout.children[0], children_of(sources, 0, 0), items, count));
      break;
    }
    case ArrayLayout::kListView: {
      int64_t count = gather_views(sources, ranges, rows, out, items);
      out.children.push_back(gather_column(layout.children[0], children_of(sources, 0, 0), items, count));
      break;
    }
    case ArrayLayout::kFixedList:
      if (layout.width) {
        items.reserve(ranges.size());
        for (const Range& range : ranges) {
          items.push_back({range.start * layout.width, range.length * layout.width, range.source});
        }
      }
      out.children.push_back(
          gather_column(layout.children[0], children_of(sources, 0, layout.width), items, rows * layout.width));
      break;
    default:
      for (size_t i = 0; i < layout.children.size(); ++i) {
        out.children.push_back(gather_column(layout.children[i], children_of(sources, i, 1), ranges, rows));
      }
  }
  return out;
}

// All of a batch but the values of the columns that pack.
template <typename Range>
Column gather_unpacked(const ArrayLayout& layout, const Sources& sources, const std::vector<Range>& ranges,
                       int64_t rows, const ColumnFlags& has_nulls) {
  Column out = gather_validity(sources, ranges, rows);
  for (size_t i = 0; i < layout.children.size(); ++i) {
    const ArrayLayout& column = layout.children[i];
    Sources columns = Packing::packs(column) && !has_nulls[i] ? Sources() : children_of(sources, i, 1);
    out.children.push_back(Packing::packs(column) ? gather_validity(columns, ranges, rows)
                                                  : gather_column(column, columns, ranges, rows));
  }
  return out;
}

}  // namespace

ArrayLayout ArrayLayout::of(const ArrowSchema& schema) {
  if (schema.dictionary) throw std::invalid_argument("cannot gather a dictionary");
  std::vector<ArrayLayout> children;
  for (int64_t i = 0; i < schema.n_children; ++i) children.push_back(of(*schema.children[i]));
  std::string_view format = schema.format;
  if (format == "n") return {kNull, 0, {}};
  if (format == "b") return {kBits, 0, {}};
  if (format == "z" || format == "u") return {kBytes, 4, {}};
  if (format == "Z" || format == "U") return {kBytes, 8, {}};
  if (format == "+l" || format == "+m") return {kList, 4, children};
  if (format == "+L") return {kList, 8, children};
  if (format == "+vl") return {kListView, 4, children};
  if (format == "+s") return {kStruct, 0, children};
  if (format.substr(0, 3) == "+w:") return {kFixedList, std::stoll(std::string(format.substr(3))), children};
  return {kFixed, fixed_width(format), {}};
}

Column gather(const ArrayLayout& layout, const std::vector<const ArrowArray*>& arrays,
              const std::vector<RowIndex>& indices, const ColumnFlags& has_nulls) {
  Sources sources;
  sources.reserve(arrays.size());
  for (const ArrowArray* array : arrays) sources.push_back({array, array->offset});
  int64_t rows = static_cast<int64_t>(indices.size());
  bool is_packed = !arrays.empty() && arrays[0]->n_buffers == 2;
  if (!is_packed) return gather_column(layout, sources, indices, rows);
  Column out = gather_unpacked(layout, sources, indices, rows, has_nulls);
  Packing::covering(layout, arrays).unpack(arrays, indices, out);
  return out;
}

Column copy(const ArrayLayout& layout, const std::vector<const ArrowArray*>& arrays,
            const std::vector<RowRange>& ranges, Widths* widths) {
  Sources sources;
  for (const ArrowArray* array : arrays) sources.push_back({array, array->offset});
  int64_t rows = 0;
  for (const RowRange& range : ranges) rows += range.length;
  if (!widths) return gather_column(layout, sources, ranges, rows);
  Column out = gather_unpacked(layout, sources, ranges, rows, ColumnFlags(layout.children.size(), true));
  std::optional<Buffer> packed;
  while (!packed) packed = Packing(layout, *widths).pack(arrays, ranges, rows, *widths);
  out.buffers.push_back(std::move(*packed));
  return out;
}

}  // namespace xloader
