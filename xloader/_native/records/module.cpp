#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "common/capsule.h"
#include "common/listed_files.h"
#include "records/crc32c.h"
#include "records/encoder.h"
#include "records/file_series.h"
#include "records/inflater.h"
#include "records/parser.h"
#include "records/scanner.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

Span span_of(const nb::bytes& bytes) { return {reinterpret_cast<const uint8_t*>(bytes.c_str()), bytes.size()}; }

std::optional<Fault> if_any(const Fault& fault) { return fault.reason ? std::optional(fault) : std::nullopt; }

nb::object view_of(const uint8_t* bytes, size_t size, int access) {
  char* start = reinterpret_cast<char*>(const_cast<uint8_t*>(bytes));
  nb::object view = nb::steal(PyMemoryView_FromMemory(start, static_cast<Py_ssize_t>(size), access));
  if (!view.is_valid()) throw nb::python_error();
  return view;
}

Input::Read read_from(nb::object source) {
  if (nb::isinstance<nb::int_>(source)) return read_descriptor(nb::cast<int>(source));
  if (nb::isinstance<FileSeries>(source)) {
    return [series = nb::cast<FileSeries*>(source), held = std::make_shared<nb::object>(source)](
               uint8_t* into, size_t size, uint64_t) { return series->read(into, size); };
  }
  Inflater* inflater = nb::isinstance<Inflater>(source) ? nb::cast<Inflater*>(source) : nullptr;
  // Shared, so that copies can be made and dropped without the GIL.
  return [inflater, held = std::make_shared<nb::object>(source)](uint8_t* into, size_t size, uint64_t offset) {
    if (inflater) return inflater->read(into, size, offset);
    nb::gil_scoped_acquire locked;
    return std::min(size, nb::cast<size_t>((*held)(view_of(into, size, PyBUF_WRITE), offset)));
  };
}

template <typename Item>
std::vector<Item> items_of(const nb::bytes& bytes) {
  std::vector<Item> items(bytes.size() / sizeof(Item));
  std::copy_n(bytes.c_str(), items.size() * sizeof(Item), reinterpret_cast<char*>(items.data()));
  return items;
}

void resume_scanner(Scanner* self, size_t max_offsets, uint64_t rows, uint64_t stride, nb::bytes offsets) {
  new (self) Scanner(max_offsets, rows, stride, items_of<uint64_t>(offsets));
}

void make_framer(Framer* self, nb::object source, nb::bytes table, size_t buffer_bytes, uint64_t record_limit) {
  auto ranges = items_of<SeekEntry>(table);
  new (self) Framer(read_from(source), nb::isinstance<nb::int_>(source), std::move(ranges), buffer_bytes, record_limit);
}

void make_inflater(Inflater* self, nb::object source, size_t buffer_bytes, bool is_gzip, nb::object checksum,
                   nb::bytes point) {
  if (buffer_bytes == 0 || (point.size() && point.size() != sizeof(SeekPoint))) {
    throw std::invalid_argument("cannot inflate");
  }
  auto start = point.size() ? std::make_unique<SeekPoint>() : nullptr;
  if (start) std::memcpy(static_cast<void*>(start.get()), point.c_str(), sizeof(SeekPoint));
  auto sum = [checksum](Span bytes, uint32_t so_far) {
    nb::gil_scoped_acquire locked;
    return nb::cast<uint32_t>(checksum(view_of(bytes.data, bytes.size, PyBUF_READ), so_far));
  };
  new (self) Inflater(read_from(source), buffer_bytes, is_gzip, sum, start.get());
}

nb::bytes inflate(Inflater& inflater, uint64_t offset, size_t size) {
  std::vector<uint8_t> output(size);
  return nb::bytes(output.data(), inflater.read(output.data(), size, offset));
}

nb::list take_seek_points(Inflater& inflater) {
  nb::list points;
  for (const SeekPoint& point : inflater.take_seek_points()) points.append(nb::bytes(&point, sizeof point));
  return points;
}

using SpecFields = std::tuple<nb::bytes, bool, int64_t, Element, int64_t, int64_t>;

void make_parser(Parser* self, const std::vector<SpecFields>& columns, bool whole_payloads) {
  std::vector<ColumnSpec> specs;
  for (const auto& [key, is_sequence, length, element, lowest, highest] : columns) {
    specs.push_back({std::string(key.c_str(), key.size()), is_sequence, length, element, lowest, highest});
  }
  new (self) Parser(std::move(specs), whole_payloads);
}

nb::tuple read_chunk(const Parser& parser, Framer& framer, size_t rows, size_t chunk_bytes, bool verify,
                     size_t nesting) {
  Chunk chunk;
  {
    nb::gil_scoped_release unlocked;
    framer.recover();
    chunk = parser.read(framer, rows, chunk_bytes, verify, nesting);
  }
  return nb::make_tuple(to_capsule(std::move(chunk.batch)), chunk.decoded_bytes, chunk.stored_bytes,
                        if_any(chunk.fault));
}

bool at_end(Framer& framer) {
  if (framer.input().is_at_stop()) return true;  // The usual case, and not worth a wait to get the GIL back.
  nb::gil_scoped_release unlocked;
  framer.recover();
  return framer.at_end();
}

std::optional<Fault> advance(Scanner& scanner, Framer& framer, FeatureCollector* collector, uint64_t bytes,
                             uint64_t stop_row) {
  framer.recover();
  return if_any(scanner.advance(framer, collector, bytes, stop_row));
}

nb::list stats(const FeatureCollector& collector) {
  nb::list all;
  for (bool is_sequence : {false, true}) {
    const FeatureCollector::Map& map = collector.maps[is_sequence];
    for (uint32_t id = 0; id < map.stats.size(); ++id) {
      const FeatureCollector::FeatureStats& seen = map.stats[id];
      if (!seen.records) continue;
      std::string key = map.keys.name(id);
      all.append(nb::make_tuple(nb::bytes(key.data(), key.size()), is_sequence, seen.values.kinds,
                                seen.values.empty_kinds, seen.values.min_count, seen.values.max_count, seen.records));
    }
  }
  return all;
}

nb::bytes encode(nb::capsule schema, nb::capsule batch) {
  auto* types = static_cast<const ArrowSchema*>(PyCapsule_GetPointer(schema.ptr(), "arrow_schema"));
  auto* arrays = static_cast<const ArrowArray*>(PyCapsule_GetPointer(batch.ptr(), "arrow_array"));
  if (!types || !arrays) throw nb::python_error();
  std::string framed;
  {
    nb::gil_scoped_release unlocked;
    framed = encode_examples(*types, *arrays);
  }
  return nb::bytes(framed.data(), framed.size());
}

void translate_system_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
  }
}

}  // namespace

NB_MODULE(records, m) {
  nb::set_leak_warnings(false);
  adopt_pool();
  nb::register_exception_translator(translate_system_error);

  m.attr("SCALAR") = ColumnSpec::kScalar;
  m.attr("LIST") = ColumnSpec::kList;
  nb::enum_<Element>(m, "Element")
      .value("NULL", Element::kNull)
      .value("BINARY", Element::kBinary)
      .value("TEXT", Element::kText)
      .value("FLOAT32", Element::kFloat32)
      .value("FLOAT64", Element::kFloat64)
      .value("INT64", Element::kInt64);

  nb::class_<Fault>(m, "Fault")
      .def_ro("reason", &Fault::reason)
      .def_ro("number", &Fault::number)
      .def_ro("column", &Fault::column)
      .def_ro("offset", &Fault::offset);

  nb::class_<FileSeries>(m, "FileSeries")
      .def("__init__", [](FileSeries* self, nb::iterable files, std::vector<int64_t> rows) {
        new (self) FileSeries{parts_of(files), std::move(rows)};
      });

  nb::class_<Framer>(m, "Framer")
      .def("__init__", make_framer)
      .def_prop_ro("offset", [](Framer& self) { return self.input().offset(); })
      .def_prop_ro("fetched", &Framer::fetched)
      .def_prop_ro("row", &Framer::row)
      .def_prop_ro("is_skipping", &Framer::is_skipping)
      .def("abandon_range", &Framer::abandon_range)
      .def("at_header", &Framer::at_header, Unlocked())
      .def("at_end", at_end);

  m.attr("SEEK_POINT_BYTES") = sizeof(SeekPoint);
  nb::class_<Inflater>(m, "Inflater")
      .def("__init__", make_inflater)
      .def_ro("fault", &Inflater::fault)
      .def_prop_ro("fetched", &Inflater::fetched)
      .def("read", inflate)
      .def("start_seek_points", &Inflater::start_seek_points)
      .def("take_seek_points", take_seek_points);

  nb::class_<Parser>(m, "Parser").def("__init__", make_parser).def("read", read_chunk);

  nb::class_<FeatureCollector>(m, "FeatureCollector")
      .def(nb::init<size_t, size_t>())
      .def_ro("examples", &FeatureCollector::examples)
      .def_ro("non_examples", &FeatureCollector::non_examples)
      .def("stats", stats);

  nb::class_<Scanner>(m, "Scanner")
      .def(nb::init<size_t>())
      .def("__init__", resume_scanner)
      .def("advance", advance, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), Unlocked())
      .def_ro("rows", &Scanner::rows)
      .def_ro("stride", &Scanner::stride)
      .def_ro("payload_fault_row", &Scanner::payload_fault_row)
      .def_prop_ro("payload_fault", [](const Scanner& self) { return if_any(self.payload_fault); })
      .def_prop_ro("offsets",
                   [](const Scanner& self) { return nb::bytes(self.offsets.data(), self.offsets.size() * 8); });

  m.def("encode_examples", encode);
  m.def("count_records", [](nb::bytes content) {
    return count_records({static_cast<const uint8_t*>(content.data()), content.size()});
  });
  m.def("starts_with_header",
        [](nb::bytes head) { return head.size() >= kHeaderBytes && is_header(span_of(head).data); });
  m.def("crc32c", [](nb::bytes bytes) { return crc32c(span_of(bytes)); });
  m.def("crc32c_portable", [](nb::bytes bytes) { return crc32c_portable(span_of(bytes)); });
}
