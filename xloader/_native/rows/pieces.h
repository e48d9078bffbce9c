// The pieces of documents in the rows of `pack`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <set>
#include <stdexcept>
#include <utility>
#include <vector>

namespace xloader {

// Best fit decreasing. Rows are numbered by their first piece. Stored states depend on every tie here.
inline void fit_pieces(const int64_t* sizes, size_t count, int64_t length, int64_t* rows) {
  std::vector<size_t> longest_first(count);
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::stable_sort(longest_first.begin(), longest_first.end(), [=](size_t a, size_t b) { return sizes[a] > sizes[b]; });
  std::set<std::pair<int64_t, int64_t>> rooms;  // What is left in each row that is not full, and its number.
  int64_t opened = 0;
  for (size_t piece : longest_first) {
    auto best = rooms.lower_bound({sizes[piece], 0});
    auto [room, row] = best == rooms.end() ? std::pair(length, opened++) : *best;
    if (best != rooms.end()) rooms.erase(best);
    if (room > sizes[piece]) rooms.emplace(room - sizes[piece], row);
    rows[piece] = row;
  }
  std::vector<int64_t> numbers(opened, -1);
  int64_t numbered = 0;
  for (size_t piece = 0; piece < count; ++piece) {
    int64_t& number = numbers[rows[piece]];
    rows[piece] = number = number < 0 ? numbered++ : number;
  }
}

// Fills one row of `length`, whose pieces have the sizes from `size` to `end`. Padding gets 0 in both.
inline void number_pieces(const int32_t* size, const int32_t* end, int64_t length, int64_t* positions,
                          int64_t* segments) {
  for (int64_t segment = 1; size != end; ++size, ++segment) {
    if (*size < 0 || *size > length) throw std::out_of_range("the pieces do not fit their row");
    std::iota(positions, positions + *size, int64_t{0});
    std::fill_n(segments, *size, segment);
    positions += *size, segments += *size, length -= *size;
  }
  std::fill_n(positions, length, 0);
  std::fill_n(segments, length, 0);
}

}  // namespace xloader
