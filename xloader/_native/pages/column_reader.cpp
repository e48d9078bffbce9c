#include "pages/column_reader.h"

namespace xloader {
namespace {

constexpr double kMaxReservedBytes = 32 << 20;  // The footer's count of levels is only a claim.

// Parquet stores every short integer in four bytes.
Buffer narrowed(const Buffer& values, size_t count, size_t stored_width, size_t width) {
  Buffer out(count * width);
  for (size_t i = 0; i < count; ++i) std::memcpy(out.data() + i * width, values.data() + i * stored_width, width);
  return out;
}

}  // namespace

Column ColumnReader::read(const Ranges& ranges) {
  size_t rows = rows_between(ranges, 0, group_rows_);
  Items items;
  double per_row = spec_.is_list ? 1.1 * static_cast<double>(spec_.levels) / static_cast<double>(group_rows_) : 1;
  double expected = per_row * static_cast<double>(rows * spec_.stored_width);
  items.values.reserve(static_cast<size_t>(std::min(expected, kMaxReservedBytes)));
  ArrayBuilder outer(spec_.is_list && !spec_.list_size);
  for (auto [start, stop] : ranges) {
    if (start != row_) seek_to_row(start);
    spec_.is_list ? read_lists(stop - start, outer, items) : read_flat(stop - start, items);
    row_ = stop;
    read_deferred_values();
  }
  require(row_ < group_rows_ || !has_levels());
  Column column = items.array.finish();
  Buffer values = items.values.release();
  if (spec_.width < spec_.stored_width) values = narrowed(values, items.array.size(), spec_.stored_width, spec_.width);
  column.buffers.push_back(std::move(values));
  if (!spec_.is_list) return column;
  Column lists = outer.finish();
  lists.children.push_back(std::move(column));
  return lists;
}

bool ColumnReader::has_levels() {
  if (next_ == end_) {
    if (pages_.is_at_page_end()) read_deferred_values();
    next_ = 0;
    end_ = pages_.read_levels(repetitions_, definitions_, kBlock);
    uint8_t lowest = spec_.value_level();
    for (size_t i = 0, end = end_; i < end; ++i) lowest = std::min(lowest, definitions_[i]);
    all_are_values_ = lowest == spec_.value_level();
    items_are_values_ = all_are_values_ || (spec_.is_list && !has_null_items());
  }
  return next_ < end_;
}

// A level that is no value may also be an empty or a null list, which begins a row and has no item.
bool ColumnReader::has_null_items() const {
  const uint8_t item_level = spec_.item_level(), value_level = spec_.value_level();
  uint8_t found = 0;
  for (size_t i = 0, end = end_; i < end; ++i) {
    found |= (definitions_[i] != value_level) & ((definitions_[i] >= item_level) | (repetitions_[i] != 0));
  }
  return found;
}

void ColumnReader::seek_to_row(size_t row) {
  if (auto first = pages_.seek_to_page_of(row)) row_ = *first, next_ = end_ = 0;
  require(row_ <= row);
  size_t rows = row - row_;
  do {
    require(has_levels());
    size_t stop = next_;
    if (!spec_.is_list) {
      stop = std::min(end_, next_ + rows);
      rows -= stop - next_;
    }
    while (spec_.is_list) {  // Also passes the end of a row that began in an earlier page.
      const void* found = std::memchr(repetitions_ + stop, 0, end_ - stop);
      stop = found ? static_cast<size_t>(static_cast<const uint8_t*>(found) - repetitions_) : end_;
      if (!found || !rows) break;
      ++stop, --rows;
    }
    skip_items(stop);
  } while (next_ == end_);
}

void ColumnReader::skip_items(size_t stop) {
  size_t count = stop - next_;
  const uint8_t* levels = definitions_ + std::exchange(next_, stop);
  if (!all_are_values_) count = static_cast<size_t>(std::count(levels, levels + count, spec_.value_level()));
  pages_.skip_values(count);
}

void ColumnReader::read_flat(size_t rows, Items& items) {
  rows += items.array.size();
  while (items.array.size() < rows) {
    require(has_levels());
    take_items(std::min(end_, next_ + rows - items.array.size()), items);
  }
}

// A row begins at each repetition level of 0. One that is null or empty has that level alone, and no item.
void ColumnReader::read_lists(size_t rows, ArrayBuilder& lists, Items& items) {
  for (; rows; --rows) {
    require(has_levels() && repetitions_[next_] == 0);
    if (definitions_[next_] < spec_.item_level()) {
      if (spec_.list_may_be_null && definitions_[next_] == 0) add_null_list(lists, items);
      ++next_;
    } else {
      do {
        const void* found = std::memchr(repetitions_ + next_ + 1, 0, end_ - next_ - 1);
        take_items(found ? static_cast<size_t>(static_cast<const uint8_t*>(found) - repetitions_) : end_, items);
        require(items.array.size() <= INT32_MAX);
      } while (row_continues());
    }
    spec_.list_size ? lists.add(1) : lists.add_ending_at(items.array.size());
    require(!spec_.list_size || items.array.size() == lists.size() * spec_.list_size);
  }
}

// In Arrow, a null list of a fixed size still has its items.
void ColumnReader::add_null_list(ArrayBuilder& lists, Items& items) {
  lists.mark_next_null();
  if (!spec_.list_size) return;
  read_deferred_values();
  require(items.array.size() + spec_.list_size <= INT32_MAX);
  size_t bytes = spec_.list_size * spec_.stored_width;
  std::memset(items.values.extend(bytes), 0, bytes);
  items.array.add(spec_.list_size);
}

void ColumnReader::read_deferred_values() {
  size_t count = std::exchange(deferred_count_, 0);
  if (!count) return;
  if (spec_.stored_width == 4) return pages_.read_values(static_cast<uint32_t*>(deferred_end_) - count, count);
  pages_.read_values(static_cast<uint64_t*>(deferred_end_) - count, count);
}

void ColumnReader::take_items(size_t stop, Items& items) {
  spec_.stored_width == 4 ? take_values<uint32_t>(stop, items) : take_values<uint64_t>(stop, items);
  next_ = stop;
}

template <typename T>
void ColumnReader::take_values(size_t stop, Items& items) {
  size_t count = stop - next_;
  if (!items_are_values_) read_deferred_values();
  T* out = reinterpret_cast<T*>(items.values.extend(count * sizeof(T)));
  if (items_are_values_) {
    deferred_count_ += count, deferred_end_ = out + count;
    return items.array.add(count);
  }
  const uint8_t *levels = definitions_ + next_, value_level = spec_.value_level();
  auto present = static_cast<size_t>(std::count(levels, levels + count, value_level));
  T values[kBlock + 1];
  pages_.read_values(values, present);
  values[present] = 0;
  const T* value = values;
  for (size_t i = 0; i < count; ++i) {
    bool is_value = levels[i] == value_level;
    out[i] = is_value ? *value : 0;
    value += is_value;
  }
  require(*std::min_element(levels, levels + count) >= spec_.item_level());
  items.array.add_where(levels, count, value_level);
}

}  // namespace xloader
