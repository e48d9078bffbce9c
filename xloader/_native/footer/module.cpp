#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "footer/outline.h"
#include "footer/writing.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

nb::bytes to_bytes(Span span) { return nb::bytes(span.data, span.size); }
Span to_span(const nb::bytes& bytes) { return {static_cast<const uint8_t*>(bytes.data()), bytes.size()}; }

template <typename T>
nb::bytes to_bytes(const std::vector<T>& items) {
  return nb::bytes(items.data(), items.size() * sizeof(T));
}

class HeldOutline {
 public:
  explicit HeldOutline(nb::bytes stored) : stored_(stored), outline_(to_span(stored)) {
    for (const Group& group : outline_.groups) check_if_empty(group);
  }

  nb::bytes columns() const { return to_bytes(outline_.columns); }
  nb::bytes notes() const { return to_bytes(outline_.notes); }
  nb::bytes writer() const { return to_bytes(outline_.writer); }
  int64_t rows() const { return outline_.rows; }

  nb::bytes groups() const {
    std::vector<std::array<int64_t, 4>> found;
    for (const Group& group : outline_.groups) {
      const uint8_t* footer = to_span(stored_).data;
      found.push_back({group.rows, group.bytes, group.entries.data - footer, group.entries.end() - footer});
    }
    return to_bytes(found);
  }

 private:
  nb::bytes stored_;
  Outline outline_;
};

nb::list entries(nb::bytes list, int64_t rows, const std::vector<std::tuple<size_t, size_t, size_t>>& leaves) {
  std::vector<Span> stored = structs_of(to_span(list));
  nb::list found;
  for (auto [leaf, max_repetition, max_definition] : leaves) {
    Compact::expect(leaf < stored.size(), "the footer has no entry for a column");
    Entry entry(stored[leaf]);
    Compact::expect(!entry.is_encrypted, "the column is encrypted");
    entry.check_against(rows, max_repetition, max_definition);
    found.append(nb::make_tuple(entry[Entry::kType], entry[Entry::kCodec], entry.encodings, entry[Entry::kValues],
                                entry[Entry::kSize], entry[Entry::kStoredSize], entry.span(),
                                entry.has(Entry::kDictionaryStart), entry.is_elsewhere,
                                std::pair(entry.index_start, entry.index_size), entry.indexed_pages,
                                entry.value_bytes));
  }
  return found;
}

nb::list elements(nb::bytes columns) {
  nb::list found;
  for (Span stored : structs_of(to_span(columns))) {
    found.append(nb::make_tuple(to_bytes(stored), Compact(stored).integers<5>()[4]));
  }
  return found;
}

}  // namespace

NB_MODULE(footer, m) {
  nb::set_leak_warnings(false);
  nb::class_<HeldOutline>(m, "Outline")
      .def(nb::init<nb::bytes>())
      .def("columns", &HeldOutline::columns)
      .def("notes", &HeldOutline::notes)
      .def("writer", &HeldOutline::writer)
      .def("rows", &HeldOutline::rows)
      .def("groups", &HeldOutline::groups);
  m.def("entries", entries);
  m.def("write_row_group", [](const std::vector<WrittenEntry>& chunks, int64_t rows) {
    std::string written = RowGroupWriter::write(chunks, rows);
    return nb::bytes(written.data(), written.size());
  });
  m.def("elements", elements);
  m.def("page_locations", [](nb::bytes index) { return to_bytes(page_locations(to_span(index))); });
}
