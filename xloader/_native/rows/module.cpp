#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "common/capsule.h"
#include "rows/documents.h"
#include "rows/filled.h"
#include "rows/gather.h"
#include "rows/objects.h"
#include "rows/outline.h"
#include "rows/padded.h"
#include "rows/permutation.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

template <typename T>
using Vector = nb::ndarray<nb::numpy, T, nb::ndim<1>, nb::c_contig>;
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

template <typename T>
Vector<T> as_vector(Buffer&& filled, size_t count) {
  auto* buffer = new Buffer(std::move(filled));
  nb::capsule owner(buffer, [](void* address) noexcept { delete static_cast<Buffer*>(address); });
  return Vector<T>(buffer->data<T>(), {count}, owner);
}

template <typename T>
Vector<T> pooled_vector(size_t count) {
  return as_vector<T>(Buffer(count * sizeof(T)), count);
}

// Record batches of one schema, numbered through as if they were one.
class ChunkedRows {
 public:
  explicit ChunkedRows(const std::vector<nb::object>& capsules) : owners_(capsules) {
    uint64_t total = 0;
    for (nb::handle capsule : capsules) {
      arrays_.push_back(unwrap<ArrowArray>(capsule, "arrow_array"));
      starts_.push_back(static_cast<uint32_t>(total));
      total += arrays_.back()->length;
      has_nulls_.resize(arrays_.back()->n_children);
      for (size_t i = 0; i < has_nulls_.size(); ++i) has_nulls_[i] |= arrays_.back()->children[i]->null_count != 0;
    }
    if (total > UINT32_MAX) throw std::overflow_error("too many rows for one window");
    starts_.push_back(static_cast<uint32_t>(total));
    while (total >> shift_ > kEntriesForEachBatch * arrays_.size()) ++shift_;
    uint32_t source = 0;
    for (uint64_t row = 0; row < total; row += uint64_t{1} << shift_) {
      while (starts_[source + 1] <= row) ++source;
      directory_.push_back(source);
    }
  }

  const std::vector<const ArrowArray*>& arrays() const { return arrays_; }
  const ColumnFlags& has_nulls() const { return has_nulls_; }

  // A search for each shuffled row would cost as much as copying it.
  RowIndex find(uint32_t row, uint32_t first_source) const {
    if (row >= starts_.back()) throw std::out_of_range("row outside the window");
    uint32_t source = directory_[row >> shift_];
    while (starts_[source + 1] <= row) ++source;
    return {row - starts_[source], first_source + source};
  }

 private:
  static constexpr uint64_t kEntriesForEachBatch = 32;

  std::vector<nb::object> owners_;
  std::vector<const ArrowArray*> arrays_;
  std::vector<uint32_t> starts_;
  ColumnFlags has_nulls_;
  std::vector<uint32_t> directory_;  // The batch that holds every `1 << shift_`th row.
  unsigned shift_ = 0;
};

using Parts = std::vector<std::pair<const ChunkedRows*, Indices>>;

struct Selected {
  std::vector<const ArrowArray*> sources;
  std::vector<RowIndex> indices;
  ColumnFlags has_nulls;

  explicit Selected(const Parts& parts) {
    std::map<const ChunkedRows*, uint32_t> first_sources;
    size_t count = 0;
    for (const auto& part : parts) count += part.second.size();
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

nb::capsule gather_rows(nb::handle schema, const Parts& parts, nb::handle unfolded_schema) {
  std::optional<ArrayLayout> unfolded;
  if (!unfolded_schema.is_none()) unfolded = ArrayLayout::of(*unwrap<ArrowSchema>(unfolded_schema, "arrow_schema"));
  ArrayLayout layout = ArrayLayout::of(*unwrap<ArrowSchema>(schema, "arrow_schema"));
  Column batch;
  {
    nb::gil_scoped_release unlocked;
    Selected selected(parts);
    batch = gather(layout, selected.sources, selected.indices, selected.has_nulls);
    if (unfolded) unfold_packed(batch, layout, *unfolded);
  }
  return to_capsule(std::move(batch));
}

nb::object gather_bytes(const Parts& parts, size_t column, bool is_large) {
  Selected selected(parts);
  auto for_each_value = [&](auto visit) {
    for (const RowIndex& row : selected.indices) {
      const ArrowArray& batch = *selected.sources[row.source];
      const ArrowArray& array = *batch.children[column];
      visit(array, batch.offset + array.offset + row.start);
    }
  };
  for_each_value([&](const ArrowArray& array, int64_t row) {
    prefetch(static_cast<const uint8_t*>(array.buffers[1]) + row * (is_large ? 8 : 4));
  });
  std::vector<std::string_view> values;
  values.reserve(selected.indices.size());
  for_each_value([&](const ArrowArray& array, int64_t row) {
    const auto* validity = static_cast<const uint8_t*>(array.buffers[0]);
    if (validity && !(validity[row >> 3] >> (row & 7) & 1)) return;
    auto offset = [&](int64_t at) -> int64_t {
      const void* offsets = array.buffers[1];
      return is_large ? static_cast<const int64_t*>(offsets)[at] : static_cast<const int32_t*>(offsets)[at];
    };
    values.emplace_back(static_cast<const char*>(array.buffers[2]) + offset(row), offset(row + 1) - offset(row));
  });
  if (values.size() < selected.indices.size()) return nb::none();
  return to_objects(values, false);
}

Vector<int64_t> gather_lengths(const Parts& parts, size_t column, bool is_large) {
  Selected selected(parts);
  Vector<int64_t> out = pooled_vector<int64_t>(selected.indices.size());
  int64_t* length = out.data();
  for (const RowIndex& index : selected.indices) {
    const ArrowArray& batch = *selected.sources[index.source];
    const ArrowArray& array = *batch.children[column];
    const int64_t row = batch.offset + array.offset + index.start;
    auto between = [=](auto* offsets) -> int64_t { return offsets[row + 1] - offsets[row]; };
    const void* offsets = array.buffers[1];
    *length++ = is_large ? between(static_cast<const int64_t*>(offsets)) : between(static_cast<const int32_t*>(offsets));
  }
  return out;
}

nb::object gather_padded_rows(const Parts& parts, size_t column, bool is_large, size_t steps, nb::bytes blank,
                              int64_t length, bool truncates, bool is_left, bool keeps_last) {
  Padding padding{{blank.c_str(), blank.size()}, length, truncates, is_left, keeps_last};
  std::optional<PaddedSteps> made;
  size_t rows;
  {
    nb::gil_scoped_release unlocked;
    Selected selected(parts);
    rows = selected.indices.size();
    if (!steps || rows % steps) throw std::invalid_argument("steps of unequal length");
    made = gather_padded(selected.sources, selected.indices, column, is_large, steps, padding);
  }
  if (!made) return nb::none();
  return nb::make_tuple(as_vector<uint8_t>(std::move(made->slots), steps * made->slot_bytes),
                        as_vector<int64_t>(std::move(made->lengths), rows));
}

// While it lives, the pool keeps so many more idle bytes.
class Reservation {
 public:
  explicit Reservation(int64_t bytes) : bytes_(bytes) { Pool::instance().reserve(bytes); }
  Reservation(const Reservation&) = delete;
  ~Reservation() { Pool::instance().reserve(-bytes_); }

 private:
  int64_t bytes_;
};

// A record batch whose bytes can be written to a file and read back.
struct OwnedBatch {
  explicit OwnedBatch(Column&& made) : column(std::make_unique<Column>(std::move(made))) {}
  std::unique_ptr<Column> column;
};

// Remembers the widest values so far, so that most copies of one source are packed alike. The GIL guards it.
struct Packer {
  Widths widths;
};

std::vector<RowRange> ranges_by_batch(const ChunkedRows& rows, const Ranges& wanted) {
  std::vector<RowRange> ranges;
  for (size_t i = 0; i < wanted.shape(0); ++i) {
    for (int64_t start = wanted(i, 0), stop = wanted(i, 1); start < stop; start += ranges.back().length) {
      if (start < 0 || stop > UINT32_MAX) throw std::out_of_range("row outside the window");
      RowIndex first = rows.find(static_cast<uint32_t>(start), 0);
      int64_t length = std::min(stop - start, rows.arrays()[first.source]->length - first.start);
      ranges.push_back({first.start, length, first.source});
    }
  }
  return ranges;
}

OwnedBatch copy_rows(nb::handle schema, const ChunkedRows& rows, Ranges ranges, Packer* packer) {
  ArrayLayout layout = ArrayLayout::of(*unwrap<ArrowSchema>(schema, "arrow_schema"));
  Widths widths = packer ? packer->widths : Widths();
  Column made;
  {
    nb::gil_scoped_release unlocked;
    made = copy(layout, rows.arrays(), ranges_by_batch(rows, ranges), packer ? &widths : nullptr);
  }
  if (packer) widen(packer->widths, widths.data(), widths.size());
  return OwnedBatch(std::move(made));
}

Vector<int64_t> outline_of(const Column& column) {
  std::vector<int64_t> numbers;
  write_outline(column, numbers);
  Vector<int64_t> out = pooled_vector<int64_t>(numbers.size());
  std::copy(numbers.begin(), numbers.end(), out.data());
  return out;
}

Column blank_column(Places outline) {
  const int64_t* next = outline.data();
  return read_outline(next, next + outline.size());
}

std::vector<Vector<uint8_t>> buffers_of(nb::handle owner) {
  std::vector<Vector<uint8_t>> views;
  for_each_buffer(*nb::cast<const OwnedBatch&>(owner).column, [&](const Buffer& buffer) {
    views.push_back(Vector<uint8_t>(buffer.data(), {buffer.capacity()}, owner));
  });
  return views;
}

size_t size_of(const Column& column) {
  size_t size = 0;
  for_each_buffer(column, [&](const Buffer& buffer) { size += buffer.capacity(); });
  return size;
}

Vector<uint32_t> permutation(uint32_t count, uint64_t key) {
  Vector<uint32_t> out = pooled_vector<uint32_t>(count);
  {
    nb::gil_scoped_release unlocked;
    fill_permutation(out.data(), count, key);
  }
  return out;
}

nb::object pack(nb::handle schema, nb::handle held_schema, const ChunkedRows& documents, Requests table, int64_t length,
                bool has_separator, bool is_whole) {
  ArrayLayout held = ArrayLayout::of(*unwrap<ArrowSchema>(held_schema, "arrow_schema"));
  ArrayLayout layout = ArrayLayout::of(*unwrap<ArrowSchema>(schema, "arrow_schema"));
  std::vector<PackRequest> requests;
  for (size_t i = 0; i < table.shape(0); ++i) {
    requests.push_back({table(i, 0), table(i, 1), table(i, 2), table(i, 3), table(i, 4)});
  }
  std::optional<Column> batch;
  {
    nb::gil_scoped_release unlocked;
    batch = pack_documents(layout, held, documents.arrays(), requests, {length, has_separator, is_whole});
  }
  return batch ? nb::object(to_capsule(std::move(*batch))) : nb::none();
}

int64_t count_rows(Places sizes, int64_t length) {
  nb::gil_scoped_release unlocked;
  return count_whole_rows(sizes.data(), sizes.size(), length);
}

Vector<uint8_t> writable(nb::object buffer) {
  auto* address = reinterpret_cast<uint8_t*>(nb::cast<uintptr_t>(buffer.attr("address")));
  return Vector<uint8_t>(address, {nb::cast<size_t>(buffer.attr("size"))}, buffer);
}

nb::list split_bytes(Vector<uint8_t> data, Places offsets, bool text) {
  const int64_t* bounds = offsets.data();
  std::vector<std::string_view> values;
  values.reserve(offsets.size());
  for (size_t i = 0; i + 1 < offsets.size(); ++i) {
    int64_t start = bounds[i], size = bounds[i + 1] - start;
    if (start < 0 || size < 0 || static_cast<size_t>(start + size) > data.size()) {
      throw std::out_of_range("offsets outside the data");
    }
    values.emplace_back(reinterpret_cast<const char*>(data.data()) + start, size);
  }
  return to_objects(values, text);
}

Vector<uint8_t> join_ranges(nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig> data, Places starts, Places sizes) {
  if (starts.size() != sizes.size()) throw std::invalid_argument("as many starts as sizes are needed");
  size_t total = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    auto start = static_cast<size_t>(starts.data()[i]), size = static_cast<size_t>(sizes.data()[i]);
    if (start > data.size() || size > data.size() - start) throw std::out_of_range("a range outside the data");
    total += size;
  }
  Buffer joined(total);
  {
    nb::gil_scoped_release unlocked;
    uint8_t* out = joined.data();
    for (size_t i = 0; i < sizes.size(); out += sizes.data()[i++]) {
      if (sizes.data()[i]) std::memcpy(out, data.data() + starts.data()[i], sizes.data()[i]);
    }
  }
  return as_vector<uint8_t>(std::move(joined), total);
}

Vector<uint8_t> fill_floats(nb::handle capsule, bool is_double, double blank) {
  const ArrowArray& column = *unwrap<ArrowArray>(capsule, "arrow_array");
  if (column.n_buffers != 2 || !column.buffers[0] || !column.length) throw std::invalid_argument("no nulls to fill");
  Buffer filled = is_double ? filled_values(column, blank) : filled_values(column, static_cast<float>(blank));
  return as_vector<uint8_t>(std::move(filled), column.length * (is_double ? sizeof(double) : sizeof(float)));
}

}  // namespace

NB_MODULE(rows, m) {
  nb::set_leak_warnings(false);  // Batches that a program still holds at exit are no leak.
  Pool::create();
  m.attr("pool") = nb::capsule(Pool::shared);
  nb::class_<Reservation>(m, "Reservation").def(nb::init<int64_t>());
  nb::class_<ChunkedRows>(m, "ChunkedRows").def(nb::init<const std::vector<nb::object>&>());
  m.def("gather", gather_rows, nb::arg(), nb::arg(), nb::arg("unfolded") = nb::none());
  m.def("gather_bytes", gather_bytes);
  m.def("gather_lengths", gather_lengths);
  m.def("gather_padded", gather_padded_rows);
  nb::class_<OwnedBatch>(m, "OwnedBatch")
      .def_static("blank", [](Places outline) { return OwnedBatch(blank_column(outline)); })
      .def_prop_ro("nbytes", [](const OwnedBatch& self) { return size_of(*self.column); })
      .def("outline", [](const OwnedBatch& self) { return outline_of(*self.column); })
      .def("buffers", buffers_of)
      .def("capsule", [](OwnedBatch& self) { return to_capsule(std::exchange(*self.column, {})); });
  nb::class_<Packer>(m, "Packer").def(nb::init<>());
  m.def("copy", copy_rows, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  m.def("fill_floats", fill_floats);
  m.def("permutation", permutation);
  m.def("pack_documents", pack);
  m.def("count_whole_rows", count_rows);
  m.def("allocate", pooled_vector<uint8_t>);
  m.def("writable", writable);
  m.def("join_ranges", join_ranges);
  m.def("split_bytes", split_bytes);
}
