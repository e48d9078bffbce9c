#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "common/capsule.h"
#include "common/non_temporal.h"
#include "rows/documents.h"
#include "rows/filled.h"
#include "rows/gather.h"
#include "rows/packing.h"
#include "rows/padded.h"
#include "rows/permutation.h"
#include "rows/pooled_memory.h"
#include "rows/row_files.h"
#include "rows/selected.h"
#include "rows/steps.h"
#include "rows/stored_batch.h"
#include "rows/strings.h"

using namespace xloader;

namespace {

nb::capsule gather_rows(nb::handle schema, const Parts& parts, nb::handle unfolded_schema) {
  std::optional<ArrayLayout> unfolded;
  if (!unfolded_schema.is_none()) unfolded = ArrayLayout::of(*unwrap<ArrowSchema>(unfolded_schema, "arrow_schema"));
  ArrayLayout layout = ArrayLayout::of(*unwrap<ArrowSchema>(schema, "arrow_schema"));
  Column batch;
  {
    nb::gil_scoped_release unlocked;
    Selected selected(parts);
    batch = unfolded ? gather_packed(layout, *unfolded, selected.sources, selected.indices)
                     : gather(layout, selected.sources, selected.indices, selected.has_nulls);
  }
  return to_capsule(std::move(batch));
}

nb::tuple gather_columns(nb::handle schema, const Parts& parts, nb::bytes forms) {
  constexpr char kSkipped = '-', kArrow = 'a';
  ArrayLayout layout = ArrayLayout::of(*unwrap<ArrowSchema>(schema, "arrow_schema"));
  const std::string_view form(forms.c_str(), forms.size());
  if (form.size() != layout.children.size()) throw std::invalid_argument("a form for each column is needed");
  for (size_t i = 0; i < form.size(); ++i) {
    ArrayLayout& column = layout.children[i];
    if (form[i] != kArrow && (form[i] == kSkipped) == Packing::packs(column)) {
      throw std::invalid_argument("a form that its column cannot have");
    }
    if (form[i] == kSkipped) column = {ArrayLayout::kNull, 0, {}};
  }
  Column batch;
  {
    nb::gil_scoped_release unlocked;
    Selected selected(parts);
    batch = gather(layout, selected.sources, selected.indices, selected.has_nulls);
  }
  std::vector<Column> columns = std::exchange(batch.children, {});
  nb::dict numbers;
  nb::list rest;
  for (size_t i = 0; i < form.size(); ++i) {
    if (form[i] == kSkipped) continue;
    if (form[i] == kArrow || columns[i].null_count) {
      batch.children.push_back(std::move(columns[i])), rest.append(i);
    } else {
      numbers[nb::int_(i)] = PooledMemory{std::move(columns[i].buffers[1]), batch.length * layout.children[i].width};
    }
  }
  return nb::make_tuple(numbers, nb::tuple(rest), to_capsule(std::move(batch)));
}

Vector<int64_t> gather_lengths(const Parts& parts, size_t column, bool is_large) {
  Selected selected(parts);
  Vector<int64_t> out(selected.indices.size());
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

nb::object gather_padded_rows(const Parts& parts, size_t column, nb::handle type, size_t steps, nb::bytes blank,
                              int64_t length, bool truncates, bool is_left, bool keeps_last) {
  Padding padding{{blank.c_str(), blank.size()}, length, truncates, is_left, keeps_last};
  ArrayLayout lists = ArrayLayout::of(*unwrap<ArrowSchema>(type, "arrow_schema"));
  std::optional<PaddedSteps> made;
  size_t rows;
  {
    nb::gil_scoped_release unlocked;
    Selected selected(parts);
    rows = selected.indices.size();
    if (!steps || rows % steps) throw std::invalid_argument("steps of unequal length");
    made = gather_padded(selected.sources, selected.indices, column, lists, steps, padding);
  }
  if (!made) return nb::none();
  return nb::make_tuple(Vector<uint8_t>(std::move(made->slots), steps * made->slot_bytes),
                        Vector<int64_t>(std::move(made->lengths), rows), made->widths);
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
  explicit OwnedBatch(Column&& made) : column(std::make_unique<Column>(std::move(made))), bytes(size_of(*column)) {}
  std::unique_ptr<Column> column;
  size_t bytes;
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

std::vector<OwnedBatch> copy_rows(nb::handle schema, const ChunkedRows& rows, const std::vector<Ranges>& parts,
                                  Packer* packer) {
  ArrayLayout layout = ArrayLayout::of(*unwrap<ArrowSchema>(schema, "arrow_schema"));
  Widths widths = packer ? packer->widths : Widths();
  std::vector<OwnedBatch> made;
  {
    nb::gil_scoped_release unlocked;
    for (const Ranges& ranges : parts) {
      made.emplace_back(copy(layout, rows.arrays(), ranges_by_batch(rows, ranges), packer ? &widths : nullptr));
    }
  }
  if (packer) widen(packer->widths, widths.data(), widths.size());
  return made;
}

using FilePlace = std::pair<int, uint64_t>;  // A descriptor and an offset.

template <typename Work>
void transfer_without_gil(Work work) {
  try {
    nb::gil_scoped_release unlocked;
    work();
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
}

void write_batches(const std::vector<std::pair<OwnedBatch*, FilePlace>>& batches) {
  transfer_without_gil([&] {
    for (auto [batch, place] : batches) stored_batch::write(*batch->column, place.first, place.second);
    for (auto [batch, place] : batches) *batch->column = {};
  });
}

nb::list read_batches(const std::vector<FilePlace>& places) {
  std::vector<ExportedBatch> batches;
  transfer_without_gil([&] {
    for (auto [descriptor, offset] : places) batches.push_back(exported(stored_batch::read(descriptor, offset)));
  });
  nb::list capsules;
  for (ExportedBatch& batch : batches) capsules.append(to_capsule(std::move(batch)));
  return capsules;
}

Vector<uint32_t> permutation(uint32_t count, uint64_t key) {
  Vector<uint32_t> out(count);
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

auto writable(nb::object buffer) {
  auto* address = reinterpret_cast<uint8_t*>(nb::cast<uintptr_t>(buffer.attr("address")));
  return nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>, nb::c_contig>(
      address, {nb::cast<size_t>(buffer.attr("size"))}, buffer);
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
    NonTemporalWriter writer;
    uint8_t* out = joined.data();
    for (size_t i = 0; i < sizes.size(); out += sizes.data()[i++]) {
      if (sizes.data()[i]) writer.copy_value(out, data.data() + starts.data()[i], sizes.data()[i]);
    }
  }
  return Vector<uint8_t>(std::move(joined), total);
}

nb::dict fill_floats(nb::handle capsule, const std::vector<std::tuple<size_t, bool, double>>& columns) {
  const ArrowArray& batch = *unwrap<ArrowArray>(capsule, "arrow_array");
  std::vector<std::pair<size_t, PooledMemory>> filled;
  {
    std::optional<nb::gil_scoped_release> unlocked;
    for (auto [index, is_double, blank] : columns) {
      if (index >= static_cast<size_t>(batch.n_children)) throw std::out_of_range("a column outside the batch");
      const ArrowArray& array = *batch.children[index];
      if (array.n_buffers != 2) throw std::invalid_argument("a column that is not of numbers");
      if (!array.null_count || !array.buffers[0] || !array.length) continue;
      if (!unlocked) unlocked.emplace();
      Buffer values = is_double ? filled_values(array, blank) : filled_values(array, static_cast<float>(blank));
      filled.emplace_back(index, PooledMemory{std::move(values), array.length * (is_double ? 8 : 4)});
    }
  }
  nb::dict values;
  for (auto& [index, memory] : filled) values[nb::int_(index)] = std::move(memory);
  return values;
}

}  // namespace

NB_MODULE(rows, m) {
  nb::set_leak_warnings(false);  // Batches that a program still holds at exit are no leak.
  Pool::create();
  m.attr("pool") = nb::capsule(Pool::shared);
  PooledMemory::bind(m);
  nb::class_<Reservation>(m, "Reservation").def(nb::init<int64_t>());
  nb::class_<ChunkedRows>(m, "ChunkedRows").def(nb::init<const std::vector<nb::object>&>());
  m.def("unfilled_array", [] { return to_capsule(ExportedBatch(new ArrowArray{}, delete_exported)); });
  m.def("address_of", [](nb::handle capsule) {
    return reinterpret_cast<uintptr_t>(unwrap<ArrowArray>(capsule, "arrow_array"));
  });
  m.def("gather", gather_rows, nb::arg(), nb::arg(), nb::arg("unfolded") = nb::none());
  m.def("gather_columns", gather_columns);
  m.def("gather_lengths", gather_lengths);
  m.def("gather_padded", gather_padded_rows);
  nb::class_<OwnedBatch>(m, "OwnedBatch")
      .def_ro("nbytes", &OwnedBatch::bytes)
      .def_prop_ro("stored_bytes", [](const OwnedBatch& self) { return stored_batch::size(*self.column); })
      .def("capsule", [](OwnedBatch& self) { return to_capsule(std::exchange(*self.column, {})); });
  nb::class_<Packer>(m, "Packer").def(nb::init<>());
  m.def("copy", copy_rows, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  m.def("write_batches", write_batches);
  m.def("read_batches", read_batches);
  nb::class_<RowFiles>(m, "RowFiles").def(nb::init<Places, Places>()).def("of", &RowFiles::of);
  m.def("count_files", count_files, nb::arg(), nb::arg(), nb::arg().noconvert());
  m.def("fill_floats", fill_floats);
  m.def("permutation", permutation);
  m.def("pack_documents", pack);
  m.def("count_whole_rows", count_rows);
  m.def("allocate", [](size_t bytes) { return PooledMemory{Buffer(bytes), static_cast<int64_t>(bytes)}; });
  m.def("writable", writable);
  m.def("join_ranges", join_ranges);
  bind_strings(m);
  steps::bind(m);
}
