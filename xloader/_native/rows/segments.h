// Finds the segment that a row lies in, where a search for each shuffled row would cost as much as copying it.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace xloader {

class Segments {
 public:
  Segments() = default;

  // Of segments that lie end to end. Some may be empty.
  explicit Segments(const std::vector<uint64_t>& lengths) {
    uint64_t total = 0;
    for (uint64_t length : lengths) {
      if (length > UINT32_MAX - total) throw std::overflow_error("too many rows for one window");
      total += length;
      starts_.push_back(static_cast<uint32_t>(total));
    }
    while (total >> shift_ > kEntriesForEachSegment * lengths.size()) ++shift_;
    uint32_t segment = 0;
    for (uint64_t row = 0; row < total; row += uint64_t{1} << shift_) {
      while (starts_[segment + 1] <= row) ++segment;
      directory_.push_back(segment);
    }
  }

  uint32_t start(uint32_t segment) const { return starts_[segment]; }

  uint32_t find(uint32_t row) const {
    if (row >= starts_.back()) throw std::out_of_range("row outside the window");
    uint32_t segment = directory_[row >> shift_];
    while (starts_[segment + 1] <= row) ++segment;
    return segment;
  }

 private:
  static constexpr uint64_t kEntriesForEachSegment = 32;

  std::vector<uint32_t> starts_{0};  // And then the total.
  std::vector<uint32_t> directory_;  // The segment that holds every `1 << shift_`th row.
  unsigned shift_ = 0;
};

}  // namespace xloader
