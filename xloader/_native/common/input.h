// Reads a stretch of a file forward, a piece at a time.
#pragma once

#include <cerrno>
#include <functional>
#include <stdexcept>
#include <system_error>

#ifndef _WIN32
#include <unistd.h>
#endif

#include "common/buffer.h"
#include "common/bytes.h"

namespace xloader {

// A window that moves forward over the bytes from `start` to `stop`.
class Input {
 public:
  static constexpr uint64_t kUnknownStop = UINT64_MAX;

  // Reads up to `size` bytes at `offset`, and returns how many. Offsets only jump if the input is `seekable`.
  using Read = std::function<size_t(uint8_t* into, size_t size, uint64_t offset)>;

  Input(Read read, bool seekable, uint64_t start, uint64_t stop, size_t piece)
      : read_(std::move(read)), seekable_(seekable), piece_(piece), offset_(start), stop_(stop) {}

  const uint8_t* data() const { return buffer_.data() + begin_; }
  size_t size() const { return end_ - begin_; }
  uint64_t offset() const { return offset_; }
  uint64_t fetched() const { return fetched_; }
  bool is_at_stop() const { return offset_ == stop_; }

  // Makes the window at least this large, or returns false if the input ends first.
  bool fill(size_t bytes);
  // Moves the window's start, or returns false if the input ends first.
  bool skip(uint64_t bytes);
  // Lets go of the room that a large record took.
  void shrink();

 private:
  void move_to_buffer(size_t capacity);

  Read read_;
  bool seekable_;
  size_t piece_;
  uint64_t offset_, stop_, fetched_ = 0;
  Buffer buffer_;
  size_t begin_ = 0, end_ = 0;
};

inline void Input::move_to_buffer(size_t capacity) {
  Buffer other(capacity + kPadding);
  if (size()) std::memcpy(other.data(), data(), size());
  buffer_ = std::move(other);
  end_ -= std::exchange(begin_, 0);
}

inline bool Input::fill(size_t bytes) {
  if (bytes > stop_ - offset_) return false;
  while (size() < bytes) {
    auto piece = static_cast<size_t>(std::min<uint64_t>(piece_, stop_ - offset_ - size()));
    if (size() + piece + kPadding > buffer_.capacity()) {
      // A length is only a claim: room for it is made as its bytes arrive.
      move_to_buffer(std::min(bytes, 4 * size()) + piece);
    } else if (begin_) {
      std::memmove(buffer_.data(), data(), size());
      end_ -= std::exchange(begin_, 0);
    }
    size_t count = read_(buffer_.data() + end_, piece, offset_ + size());
    if (count == 0) {
      stop_ = offset_ + size();
      return false;
    }
    end_ += count;
    fetched_ += count;
  }
  return true;
}

inline bool Input::skip(uint64_t bytes) {
  while (bytes > size()) {
    uint64_t step = seekable_ ? std::min(bytes, stop_ - offset_) : size();
    offset_ += step;
    bytes -= step;
    begin_ = end_ = 0;
    if (bytes && !fill(1)) return false;
  }
  begin_ += static_cast<size_t>(bytes);
  offset_ += bytes;
  return true;
}

inline void Input::shrink() {
  if (buffer_.capacity() > 2 * (size() + piece_) + 4 * kPadding) move_to_buffer(size());
}

inline Input::Read read_descriptor([[maybe_unused]] int descriptor) {
#ifdef _WIN32
  throw std::invalid_argument("descriptors are read only on POSIX systems");
#else
  return [descriptor](uint8_t* into, size_t size, uint64_t offset) {
    ssize_t count;
    while ((count = pread(descriptor, into, size, static_cast<off_t>(offset))) < 0) {
      if (errno != EINTR) throw std::system_error(errno, std::generic_category());
    }
    return static_cast<size_t>(count);
  };
#endif
}

}  // namespace xloader
