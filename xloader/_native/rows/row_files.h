// The file that each row came from, and how many rows each file has given.
#pragma once

#include <optional>

#include "rows/selected.h"

namespace xloader {

// For ranges of rows that lie end to end, each from one file.
class RowFiles {
 public:
  RowFiles(Places lengths, Places files) {
    if (lengths.size() != files.size()) throw std::invalid_argument("a file for each range is needed");
    std::vector<uint64_t> runs;
    for (size_t i = 0; i < files.size(); ++i) {
      if (!i || files(i) != files(i - 1)) runs.push_back(0), files_.push_back(static_cast<int32_t>(files(i)));
      runs.back() += static_cast<uint64_t>(lengths(i));
    }
    runs_ = Segments(runs);
  }

  Vector<int32_t> of(Indices rows) const {
    constexpr size_t kWorthTheGil = 16 << 10;
    Vector<int32_t> found(rows.size());
    std::optional<nb::gil_scoped_release> unlocked;
    if (rows.size() >= kWorthTheGil) unlocked.emplace();
    std::transform(rows.data(), rows.data() + rows.size(), found.data(),
                   [this](uint32_t row) { return files_[runs_.find(row)]; });
    unlocked.reset();
    return found;
  }

 private:
  Segments runs_;
  std::vector<int32_t> files_;
};

// Adds 1 to `counts[file - lowest]` for each of `files`.
inline void count_files(nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> files, int64_t lowest,
                        nb::ndarray<int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu> counts) {
  int64_t* const count = counts.data();
  const size_t size = counts.size();
  for (const int32_t *file = files.data(), *end = file + files.size(); file < end;) {
    const auto place = static_cast<size_t>(*file++ - lowest);
    if (place >= size) throw std::out_of_range("a file outside the counts");
    ++count[place];
  }
}

}  // namespace xloader
