#include "rows/strings.h"

#include <optional>

#include "rows/interner.h"
#include "rows/objects.h"
#include "rows/pooled_bytes.h"
#include "rows/selected.h"

namespace xloader {
namespace {

using Codes = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Longer values seldom repeat, unless their writer has found that they do.
constexpr size_t kMaxValueBytes = 64, kMaxEntryBytes = 4 << 10;

bool is_null(const ArrowArray& array, int64_t row) {
  const auto* validity = static_cast<const uint8_t*>(array.buffers[0]);
  row += array.offset;
  return validity && !(validity[row >> 3] >> (row & 7) & 1);
}

XLOADER_INLINE std::string_view value_at(const ArrowArray& array, bool is_large, int64_t row) {
  auto offset = [&](int64_t at) -> int64_t {
    return is_large ? static_cast<const int64_t*>(array.buffers[1])[at] : static_cast<const int32_t*>(array.buffers[1])[at];
  };
  int64_t start = offset(array.offset + row), stop = offset(array.offset + row + 1);
  return {static_cast<const char*>(array.buffers[2]) + start, static_cast<size_t>(stop - start)};
}

// Called without the GIL, which it takes only if some values are new.
void intern_values(Interner& interner, const ArrowArray& array, bool is_large, size_t longest, int32_t for_null,
                   int32_t* codes) {
  std::vector<int64_t> unseen;
  for (int64_t row = 0; row < array.length; ++row) {
    if (array.null_count && is_null(array, row)) {
      codes[row] = for_null;
    } else if (std::string_view value = value_at(array, is_large, row); value.size() > longest) {
      codes[row] = 0;
    } else if (!(codes[row] = interner.find(value))) {
      unseen.push_back(row);
    }
  }
  if (unseen.empty() || interner.is_full()) return;
  nb::gil_scoped_acquire locked;
  for (int64_t row : unseen) codes[row] = interner.add(value_at(array, is_large, row));
}

void intern_indices(Interner& interner, const ArrowArray& array, bool is_large, int32_t for_null, int32_t* codes) {
  std::vector<int32_t> entries(array.dictionary->length);
  intern_values(interner, *array.dictionary, is_large, kMaxEntryBytes, for_null, entries.data());
  const uint32_t* indices = static_cast<const uint32_t*>(array.buffers[1]) + array.offset;
  for (int64_t row = 0; row < array.length; ++row) {
    bool is_absent = array.null_count && is_null(array, row);
    if (!is_absent && indices[row] >= entries.size()) throw std::out_of_range("an index outside its dictionary");
    codes[row] = is_absent ? for_null : entries[indices[row]];
  }
}

std::pair<Vector<int32_t>, size_t> intern(Interner& interner, nb::handle capsule, bool is_large, int32_t for_null) {
  const ArrowArray& array = *unwrap<ArrowArray>(capsule, "arrow_array");
  Vector<int32_t> out(array.length);
  size_t missed;
  {
    nb::gil_scoped_release unlocked;
    if (array.dictionary) {
      intern_indices(interner, array, is_large, for_null, out.data());
    } else {
      intern_values(interner, array, is_large, kMaxValueBytes, for_null, out.data());
    }
    missed = std::count(out.data(), out.data() + array.length, 0);
  }
  return {std::move(out), missed};
}

// The values of the rows that have no code, unless one is null.
std::optional<std::vector<Piece>> find_rest(const Parts& parts, const Codes& codes, size_t column, bool is_large) {
  constexpr size_t kAhead = 32;
  Selected selected(parts);
  if (selected.indices.size() != codes.size()) throw std::invalid_argument("a code for each row is needed");
  auto locate = [&](size_t place) {
    const ArrowArray& batch = *selected.sources[selected.indices[place].source];
    return std::pair(batch.children[column], batch.offset + selected.indices[place].start);
  };
  std::vector<Piece> pieces;
  for (size_t place = 0; place < codes.size(); ++place) {
    if (!codes.data()[place]) pieces.push_back({{}, place});
  }
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (i + kAhead < pieces.size()) {
      auto [array, row] = locate(pieces[i + kAhead].place);
      prefetch(static_cast<const uint8_t*>(array->buffers[1]) + (array->offset + row) * (is_large ? 8 : 4));
    }
    auto [array, row] = locate(pieces[i].place);
    if (is_null(*array, row)) return std::nullopt;
    pieces[i].value = value_at(*array, is_large, row);
  }
  return pieces;
}

void check_codes(const Interner& interner, const Codes& codes) {
  uint32_t highest = 0;
  const int32_t* code = codes.data();
  for (size_t i = 0, count = codes.size(); i < count; ++i) highest = std::max(highest, static_cast<uint32_t>(code[i]));
  if (!interner.has(static_cast<int32_t>(highest))) throw std::out_of_range("a code that was never given");
}

bool gather_objects(const Interner& interner, Codes codes, const Parts& parts, size_t column, bool is_large,
                    nb::handle array) {
  ObjectArray out(array, PyBUF_WRITABLE);
  if (out.size() != codes.size()) throw std::invalid_argument("an item for each code is needed");
  check_codes(interner, codes);
  bool has_rest = false;
  const int32_t* code = codes.data();
  for (size_t place = 0, count = codes.size(); place < count; ++place) {
    if (code[place]) {
      out.set(place, interner.object(code[place]));
    } else {
      has_rest = true;
    }
  }
  if (!has_rest) return true;
  std::optional<std::vector<Piece>> pieces;
  {
    nb::gil_scoped_release unlocked;
    pieces = find_rest(parts, codes, column, is_large);
  }
  if (!pieces) return false;
  const TextForm form = interner.form();
  if (form.is_pooled) return PooledBytes::make(*pieces, form.is_text, out);
  return make_objects(*pieces, form, out) == pieces->size();
}

std::pair<Vector<int64_t>, Vector<uint8_t>> restore(const Interner& interner, Codes codes, nb::handle capsule,
                                                    bool is_large) {
  const ArrowArray& rest = *unwrap<ArrowArray>(capsule, "arrow_array");
  const size_t rows = codes.size();
  if (static_cast<size_t>(rest.length) != rows) throw std::invalid_argument("a code for each row is needed");
  check_codes(interner, codes);
  auto value = [&](size_t row) { return codes(row) ? interner.value(codes(row)) : value_at(rest, is_large, row); };
  Vector<int64_t> offsets(rows + 1);
  int64_t* const ends = offsets.data();
  Buffer data;
  {
    nb::gil_scoped_release unlocked;
    ends[0] = 0;
    for (size_t row = 0; row < rows; ++row) ends[row + 1] = ends[row] + value(row).size();
    data = Buffer(ends[rows]);
    for (size_t row = 0; row < rows; ++row) value(row).copy(data.data<char>() + ends[row], std::string_view::npos);
  }
  Vector<uint8_t> bytes(std::move(data), ends[rows]);
  return {std::move(offsets), std::move(bytes)};
}

size_t make_all_objects(nb::handle capsule, bool is_large, bool is_text, nb::handle array) {
  const ArrowArray& column = *unwrap<ArrowArray>(capsule, "arrow_array");
  ObjectArray out(array, PyBUF_WRITABLE);
  if (out.size() != static_cast<size_t>(column.length)) throw std::invalid_argument("an item for each row is needed");
  std::vector<Piece> pieces(out.size());
  for (size_t row = 0; row < pieces.size(); ++row) pieces[row] = {value_at(column, is_large, row), row};
  return make_objects(pieces, {is_text, is_text}, out);
}

bool holds_only_text(nb::handle array) {
  ObjectArray objects(array, 0);
  for (size_t i = 0, count = objects.size(); i < count; ++i) {
    if (!objects[i] || !(PyUnicode_Check(objects[i]) || PyBytes_Check(objects[i]))) return false;
  }
  return true;
}

// Long values have left the caches by the time that they are used, and each would be waited for in turn.
nb::list prefetch_items(nb::list items) {
  PyObject* first = items.size() ? PyList_GET_ITEM(items.ptr(), 0) : Py_None;
  if ((PyUnicode_Check(first) || PyBytes_Check(first)) && nb::len(nb::handle(first)) > kMaxValueBytes) {
    for (nb::handle item : items) prefetch(item.ptr());
  }
  return items;
}

}  // namespace

void bind_strings(nb::module_& module) {
  PooledBytes::create_type();
  nb::class_<Interner>(module, "Interner")
      .def("__init__", [](Interner* self, bool is_text, bool as_str, size_t max_bytes) {
        new (self) Interner({is_text, is_text && as_str, !as_str}, max_bytes);
      })
      .def_prop_ro("is_full", &Interner::is_full)
      .def("intern", intern)
      .def("gather", gather_objects)
      .def("restore", restore);
  module.def("make_objects", make_all_objects);
  module.def("prefetch_items", prefetch_items);
  module.def("holds_only_text", holds_only_text);
}

}  // namespace xloader
