// What the functions of this module take and give: arrays, and rows that are selected from record batches.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <stdexcept>

#include "common/large_frees.h"
#include "rows/gather.h"
#include "rows/pooled_memory.h"
#include "rows/segments.h"

namespace xloader {

namespace nb = nanobind;

using Places = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Ranges = nb::ndarray<const int64_t, nb::shape<-1, 2>, nb::c_contig, nb::device::cpu>;
using Requests = nb::ndarray<const int64_t, nb::shape<-1, 5>, nb::device::cpu>;
using Indices = nb::ndarray<const uint32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <typename T>
T* unwrap(nb::handle capsule, const char* name) {
  void* address = PyCapsule_GetPointer(capsule.ptr(), name);
  if (!address) throw nb::python_error();
  return static_cast<T*>(address);
}

// Record batches of one schema, numbered through as if they were one.
class ChunkedRows {
 public:
  explicit ChunkedRows(const std::vector<nb::object>& capsules) : owners_(capsules) {
    std::vector<uint64_t> lengths;
    for (nb::handle capsule : capsules) {
      arrays_.push_back(unwrap<ArrowArray>(capsule, "arrow_array"));
      lengths.push_back(static_cast<uint64_t>(arrays_.back()->length));
      has_nulls_.resize(arrays_.back()->n_children);
      for (size_t i = 0; i < has_nulls_.size(); ++i) has_nulls_[i] |= arrays_.back()->children[i]->null_count != 0;
    }
    batches_ = Segments(lengths);
  }

  const std::vector<const ArrowArray*>& arrays() const { return arrays_; }
  const ColumnFlags& has_nulls() const { return has_nulls_; }

  RowIndex find(uint32_t row, uint32_t first_source) const {
    const uint32_t source = batches_.find(row);
    return {row - batches_.start(source), first_source + source};
  }

 private:
  std::vector<nb::object> owners_;
  std::vector<const ArrowArray*> arrays_;
  Segments batches_;
  ColumnFlags has_nulls_;
};

using Parts = std::vector<std::pair<const ChunkedRows*, Indices>>;

struct Selected {
  static constexpr size_t kManyRows = 32 << 10;

  std::vector<const ArrowArray*> sources;
  std::vector<RowIndex> indices;
  ColumnFlags has_nulls;

  explicit Selected(const Parts& parts) {
    std::map<const ChunkedRows*, uint32_t> first_sources;
    size_t count = 0;
    for (const auto& part : parts) count += part.second.size();
    if (count >= kManyRows) expect_large_frees();
    indices.resize(count);
    RowIndex* row = indices.data();
    for (const auto& [rows, wanted] : parts) {
      auto [entry, is_new] = first_sources.emplace(rows, static_cast<uint32_t>(sources.size()));
      if (is_new) {
        sources.insert(sources.end(), rows->arrays().begin(), rows->arrays().end());
        has_nulls.resize(std::max(has_nulls.size(), rows->has_nulls().size()));
        for (size_t i = 0; i < rows->has_nulls().size(); ++i) has_nulls[i] |= rows->has_nulls()[i];
      }
      const uint32_t* index = wanted.data();
      for (size_t i = 0, size = wanted.size(); i < size; ++i) *row++ = rows->find(index[i], entry->second);
    }
  }
};

}  // namespace xloader
