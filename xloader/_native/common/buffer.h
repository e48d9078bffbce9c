// An aligned buffer that goes back to the pool.
#pragma once

#include <cstring>
#include <utility>

#include "common/pool.h"

namespace xloader {

// Sole owner of a block from the pool. Its bytes start uninitialised.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t bytes) : capacity_(Pool::block_size(bytes)), data_(Pool::instance().take(capacity_)) {}
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer() {
    if (data_) Pool::instance().give_back(data_, capacity_);
  }

  template <typename T = uint8_t>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  size_t capacity() const { return capacity_; }

  // Moves to a block of at least `bytes`, keeping the first `used`.
  void grow(size_t bytes, size_t used) {
    Buffer larger(bytes);
    if (used) std::memcpy(larger.data_, data_, used);
    swap(larger);
  }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(capacity_, other.capacity_);
    std::swap(data_, other.data_);
  }

  size_t capacity_ = 0;
  uint8_t* data_ = nullptr;
};

}  // namespace xloader
