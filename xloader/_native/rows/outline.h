// A column without its bytes, as a list of numbers, from which one with empty buffers can be made again.
#pragma once

#include <stdexcept>
#include <vector>

#include "common/arrow.h"

namespace xloader {

inline void write_outline(const Column& column, std::vector<int64_t>& out) {
  out.push_back(column.length);
  out.push_back(column.null_count);
  out.push_back(static_cast<int64_t>(column.buffers.size()));
  for (const Buffer& buffer : column.buffers) out.push_back(static_cast<int64_t>(buffer.capacity()));
  out.push_back(static_cast<int64_t>(column.children.size()));
  for (const Column& child : column.children) write_outline(child, out);
}

// Each buffer gets the capacity that it had.
inline Column read_outline(const int64_t*& next, const int64_t* end) {
  auto take = [&] {
    if (next == end || *next < 0) throw std::invalid_argument("no outline of a column");
    return *next++;
  };
  Column column;
  column.length = take();
  column.null_count = take();
  for (int64_t left = take(); left; --left) {
    int64_t capacity = take();
    column.buffers.push_back(capacity ? Buffer(capacity) : Buffer());
  }
  for (int64_t left = take(); left; --left) column.children.push_back(read_outline(next, end));
  return column;
}

template <typename Function>
void for_each_buffer(const Column& column, Function&& function) {
  for (const Buffer& buffer : column.buffers) {
    if (buffer.data()) function(buffer);
  }
  for (const Column& child : column.children) for_each_buffer(child, function);
}

}  // namespace xloader
