#include "rows/documents.h"

#include <numeric>
#include <stdexcept>

namespace xloader {
namespace {

// Part of a document, whose items include its separator.
struct Piece {
  int64_t document, start, size;
};

// Pieces in the order in which they fill rows, and the first piece of each row.
struct Rows {
  std::vector<Piece> pieces;
  std::vector<size_t> firsts;

  size_t end_of(size_t row) const { return row + 1 < firsts.size() ? firsts[row + 1] : pieces.size(); }
};

// The order that sorts `keys`, which are below `bound`, and keeps ties as they are.
std::vector<size_t> counting_sort(const std::vector<size_t>& keys, size_t bound) {
  std::vector<size_t> next(bound + 1), order(keys.size());
  for (size_t key : keys) ++next[key + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (size_t i = 0; i < keys.size(); ++i) order[next[keys[i]]++] = i;
  return order;
}

// Best fit decreasing: a row for each piece. Stored states depend on every tie here.
std::vector<size_t> best_fit(const std::vector<Piece>& pieces, int64_t length) {
  std::vector<size_t> rows;
  for (const Piece& piece : pieces) rows.push_back(length - piece.size);
  std::vector<std::pair<int64_t, size_t>> rooms;  // What is left in each row that is not full, from the most down.
  size_t opened = 0;
  for (size_t piece : counting_sort(rows, length)) {
    const int64_t size = pieces[piece].size;
    auto first_below = [&](int64_t least) {
      return std::partition_point(rooms.begin(), rooms.end(), [=](auto& open) { return open.first >= least; });
    };
    std::pair best(length, opened);
    if (auto too_full = first_below(size); too_full == rooms.begin()) {
      ++opened;
    } else {
      best = *--too_full;
      rooms.erase(too_full);
    }
    rows[piece] = best.second;
    if (best.first -= size) rooms.insert(first_below(best.first), best);
  }
  return rows;
}

// Rows are in the order of their first pieces.
Rows whole_rows(const int64_t* sizes, int64_t first, int64_t end, int64_t length) {
  std::vector<Piece> pieces;
  for (int64_t document = first; document < end; ++document) {
    for (int64_t start = 0; start < sizes[document]; start += length) {
      pieces.push_back({document, start, std::min(length, sizes[document] - start)});
    }
  }
  std::vector<size_t> rows = best_fit(pieces, length), numbers(pieces.size(), SIZE_MAX);
  size_t numbered = 0;
  for (size_t& row : rows) row = numbers[row] = numbers[row] == SIZE_MAX ? numbered++ : numbers[row];
  Rows made;
  for (size_t piece : counting_sort(rows, numbered)) {
    if (rows[piece] == made.firsts.size()) made.firsts.push_back(made.pieces.size());
    made.pieces.push_back(pieces[piece]);
  }
  return made;
}

bool add_whole(const std::vector<int64_t>& sizes, const std::vector<PackRequest>& requests, int64_t length, Rows& out) {
  Rows stretch;
  int64_t fitted = -1;
  for (const PackRequest& request : requests) {
    if (std::exchange(fitted, request.first) != request.first) {
      stretch = whole_rows(sizes.data(), request.first, request.end, length);
    }
    if (static_cast<int64_t>(stretch.firsts.size()) != request.total) return false;
    for (int64_t row = request.start; row < request.stop; ++row) {
      out.firsts.push_back(out.pieces.size());
      auto pieces = stretch.pieces.begin();
      out.pieces.insert(out.pieces.end(), pieces + stretch.firsts[row], pieces + stretch.end_of(row));
    }
  }
  return true;
}

bool add_cut(const std::vector<int64_t>& sizes, const std::vector<PackRequest>& requests, int64_t length, Rows& out) {
  for (const PackRequest& request : requests) {
    int64_t before = 0, room = 0;
    for (int64_t document = request.first; document < request.end; before += sizes[document++]) {
      const int64_t stop = std::min(sizes[document], request.stop - before);
      for (int64_t start = std::max<int64_t>(0, request.start - before); start < stop;) {
        if (!room) out.firsts.push_back(out.pieces.size()), room = length;
        const int64_t size = std::min(room, stop - start);
        out.pieces.push_back({document, start, size});
        start += size, room -= size;
      }
    }
    if (before != request.total) return false;
  }
  return true;
}

// Where the items of each document lie. A null has none.
std::vector<RowRange> documents_in(const ArrayLayout& lists, const std::vector<const ArrowArray*>& batches,
                                   size_t column) {
  std::vector<RowRange> documents;
  for (uint32_t source = 0; source < batches.size(); ++source) {
    const ArrowArray &batch = *batches[source], &array = *batch.children[column];
    const auto* validity = static_cast<const uint8_t*>(array.null_count ? array.buffers[0] : nullptr);
    auto offset = [&](int64_t row) -> int64_t {
      const void* offsets = array.buffers[1];
      return lists.width == 4 ? static_cast<const int32_t*>(offsets)[row] : static_cast<const int64_t*>(offsets)[row];
    };
    for (int64_t row = batch.offset + array.offset, end = row + batch.length; row < end; ++row) {
      const bool is_null = validity && !(validity[row >> 3] >> (row & 7) & 1);
      documents.push_back({offset(row), is_null ? 0 : offset(row + 1) - offset(row), source});
    }
  }
  return documents;
}

// What to copy for `rows`. The last of `documents` has the separator and the padding.
std::vector<RowRange> ranges_of(const Rows& rows, const std::vector<RowRange>& documents, int64_t length) {
  std::vector<RowRange> ranges;
  auto add = [&](const RowRange& document, int64_t start, int64_t count) {
    if (count <= 0) return;
    RowRange* last = ranges.empty() ? nullptr : &ranges.back();
    if (last && last->source == document.source && last->start + last->length == document.start + start) {
      last->length += count;
    } else {
      ranges.push_back({document.start + start, count, document.source});
    }
  };
  for (size_t row = 0; row < rows.firsts.size(); ++row) {
    int64_t room = length;
    for (size_t i = rows.firsts[row]; i < rows.end_of(row); ++i) {
      auto [number, start, size] = rows.pieces[i];
      const RowRange& document = documents[number];
      add(document, start, std::min(size, document.length - start));
      add(documents.back(), 0, start + size > document.length);
      room -= size;
    }
    add(documents.back(), 1, room);
  }
  return ranges;
}

// A column of lists without nulls. Those of a fixed size need no more than this.
Column lists_of(Column&& items, int64_t rows) {
  Column lists;
  lists.length = rows;
  lists.buffers.emplace_back();
  lists.children.push_back(std::move(items));
  return lists;
}

template <typename T>
Column numbers(int64_t count) {
  Column column;
  column.length = count;
  column.buffers.emplace_back();
  column.buffers.emplace_back(count * sizeof(T));
  return column;
}

Column sizes_of(const Rows& rows) {
  if (rows.pieces.size() > INT32_MAX) throw std::overflow_error("too many pieces for one batch");
  Column sizes = numbers<int32_t>(rows.pieces.size());
  std::transform(rows.pieces.begin(), rows.pieces.end(), sizes.buffers[1].data<int32_t>(),
                 [](const Piece& piece) { return static_cast<int32_t>(piece.size); });
  Column lists = lists_of(std::move(sizes), rows.firsts.size());
  int32_t* offsets = lists.buffers.emplace_back((rows.firsts.size() + 1) * sizeof(int32_t)).data<int32_t>();
  *std::copy(rows.firsts.begin(), rows.firsts.end(), offsets) = static_cast<int32_t>(rows.pieces.size());
  return lists;
}

}  // namespace

std::optional<Column> pack_documents(const ArrayLayout& layout, const std::vector<const ArrowArray*>& batches,
                                     const std::vector<PackRequest>& requests, PackSettings settings) {
  const std::vector<RowRange> first = documents_in(layout.children[0], batches, 0);
  if (first.empty() || first.back().length <= settings.length) throw std::invalid_argument("no row of padding");
  for (const PackRequest& request : requests) {
    if (request.first < 0 || request.end >= static_cast<int64_t>(first.size()) || request.start < 0 ||
        request.stop > request.total) {
      throw std::out_of_range("a request outside the documents");
    }
  }
  std::vector<int64_t> sizes;
  for (const RowRange& each : first) sizes.push_back(each.length + (each.length && settings.has_separator));
  Rows rows;
  if (!(settings.is_whole ? add_whole : add_cut)(sizes, requests, settings.length, rows)) return std::nullopt;

  Column batch;
  batch.length = static_cast<int64_t>(rows.firsts.size());
  batch.buffers.emplace_back();
  for (size_t column = 0; column < layout.children.size(); ++column) {
    const std::vector<RowRange> documents = column ? documents_in(layout.children[column], batches, column) : first;
    auto is_as_long = [](const RowRange& a, const RowRange& b) { return a.length == b.length; };
    if (!std::equal(first.begin(), first.end(), documents.begin(), is_as_long)) return std::nullopt;
    std::vector<const ArrowArray*> items;
    for (const ArrowArray* each : batches) items.push_back(each->children[column]->children[0]);
    const std::vector<RowRange> ranges = ranges_of(rows, documents, settings.length);
    batch.children.push_back(lists_of(copy(layout.children[column].children[0], items, ranges, nullptr), batch.length));
  }
  batch.children.push_back(sizes_of(rows));
  return batch;
}

int64_t count_whole_rows(const int64_t* sizes, size_t count, int64_t length) {
  return static_cast<int64_t>(whole_rows(sizes, 0, static_cast<int64_t>(count), length).firsts.size());
}

void number_pieces(Column& batch, int64_t length) {
  const Column pieces = std::move(batch.children.back());
  const int32_t *offsets = pieces.buffers[1].data<int32_t>(), *sizes = pieces.children[0].buffers[1].data<int32_t>();
  Column positions = numbers<int64_t>(batch.length * length), segments = numbers<int64_t>(batch.length * length);
  int64_t *position = positions.buffers[1].data<int64_t>(), *segment = segments.buffers[1].data<int64_t>();
  for (int64_t row = 0; row < batch.length; ++row) {
    int64_t room = length;
    for (int64_t piece = offsets[row], number = 1; piece < offsets[row + 1]; ++piece, ++number) {
      const int64_t size = sizes[piece];
      if (size < 0 || (room -= size) < 0) throw std::out_of_range("the pieces do not fit their row");
      std::iota(position, position + size, int64_t{0});
      position += size, segment = std::fill_n(segment, size, number);
    }
    position = std::fill_n(position, room, 0), segment = std::fill_n(segment, room, 0);
  }
  batch.children.back() = lists_of(std::move(positions), batch.length);
  batch.children.push_back(lists_of(std::move(segments), batch.length));
}

}  // namespace xloader
