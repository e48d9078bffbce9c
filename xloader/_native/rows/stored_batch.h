// A record batch in a scratch file: the length of its outline, the outline, and then its buffers.
// The outline is the batch without its bytes, as a list of numbers.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <system_error>
#include <vector>

#ifndef _WIN32
#include <sys/uio.h>
#endif

#include "common/arrow.h"

namespace xloader {

template <typename Function>
void for_each_buffer(const Column& column, Function&& function) {
  for (const Buffer& buffer : column.buffers) {
    if (buffer.data()) function(buffer);
  }
  for (const Column& child : column.children) for_each_buffer(child, function);
}

inline size_t size_of(const Column& column) {
  size_t size = 0;
  for_each_buffer(column, [&](const Buffer& buffer) { size += buffer.capacity(); });
  return size;
}

namespace stored_batch {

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
    if (next == end || *next < 0) throw std::system_error(EIO, std::generic_category());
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

inline std::vector<int64_t> head_of(const Column& batch) {
  std::vector<int64_t> head(1);
  write_outline(batch, head);
  head[0] = static_cast<int64_t>(head.size() - 1);
  return head;
}

#ifdef _WIN32
inline void write(const Column&, int, uint64_t) { throw std::system_error(ENOSYS, std::generic_category()); }
inline Column read(int, uint64_t) { throw std::system_error(ENOSYS, std::generic_category()); }
#else
// `call` is preadv or pwritev. Moves `offset` past the bytes.
template <typename Call>
void transfer(Call call, int descriptor, std::vector<iovec> parts, uint64_t& offset) {
  constexpr ptrdiff_t kMaxParts = 1024;  // IOV_MAX.
  for (iovec *part = parts.data(), *end = part + parts.size(); part < end;) {
    const auto taken = static_cast<int>(std::min(end - part, kMaxParts));
    const ssize_t count = call(descriptor, part, taken, static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw std::system_error(count ? errno : EIO, std::generic_category());
    auto left = static_cast<size_t>(count);
    for (offset += left; part < end && left >= part->iov_len; ++part) left -= part->iov_len;
    if (left) *part = {static_cast<uint8_t*>(part->iov_base) + left, part->iov_len - left};
  }
}

inline std::vector<iovec> with_buffers(std::vector<iovec> parts, const Column& batch) {
  for_each_buffer(batch, [&](const Buffer& buffer) { parts.push_back({buffer.data(), buffer.capacity()}); });
  return parts;
}

inline void write(const Column& batch, int descriptor, uint64_t offset) {
  std::vector<int64_t> head = head_of(batch);
  transfer(pwritev, descriptor, with_buffers({{head.data(), head.size() * sizeof(int64_t)}}, batch), offset);
}

inline Column read(int descriptor, uint64_t offset) {
  uint64_t length = 0;
  transfer(preadv, descriptor, {{&length, sizeof length}}, offset);
  std::vector<int64_t> outline(length);
  transfer(preadv, descriptor, {{outline.data(), length * sizeof(int64_t)}}, offset);
  const int64_t* next = outline.data();
  Column batch = read_outline(next, next + length);
  transfer(preadv, descriptor, with_buffers({}, batch), offset);
  return batch;
}
#endif

inline size_t size(const Column& batch) { return head_of(batch).size() * sizeof(int64_t) + size_of(batch); }

}  // namespace stored_batch
}  // namespace xloader
