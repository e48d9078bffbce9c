#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "common/capsule.h"
#include "records/crc32c.h"
#include "records/encoder.h"
#include "records/parser.h"
#include "records/walk.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

Span span_of(const nb::bytes& bytes) { return {reinterpret_cast<const uint8_t*>(bytes.c_str()), bytes.size()}; }

std::optional<Fault> if_any(const Fault& fault) { return fault.reason ? std::optional(fault) : std::nullopt; }

Input::Read read_through(nb::object read_at) {
  return [read_at](uint8_t* into, size_t size, uint64_t offset) {
    nb::gil_scoped_acquire locked;
    nb::object view = nb::steal(PyMemoryView_FromMemory(reinterpret_cast<char*>(into), size, PyBUF_WRITE));
    if (!view.is_valid()) throw nb::python_error();
    return std::min(size, nb::cast<size_t>(read_at(view, offset)));
  };
}

// Copies of it can be made and dropped without the GIL.
Input::Read shared(Input::Read read) {
  return [one = std::make_shared<Input::Read>(std::move(read))](uint8_t* into, size_t size, uint64_t offset) {
    return (*one)(into, size, offset);
  };
}

void make_framer(Framer* self, nb::object source, nb::bytes table, size_t piece, uint64_t record_limit) {
  std::vector<MarkedRange> ranges(table.size() / sizeof(MarkedRange));
  std::copy_n(table.c_str(), ranges.size() * sizeof(MarkedRange), reinterpret_cast<char*>(ranges.data()));
  bool is_descriptor = nb::isinstance<nb::int_>(source);
  Input::Read read = is_descriptor ? read_descriptor(nb::cast<int>(source)) : shared(read_through(source));
  new (self) Framer(std::move(read), is_descriptor, std::move(ranges), piece, record_limit);
}

using SpecFields = std::tuple<nb::bytes, bool, int64_t, Element, int64_t, int64_t>;

void make_parser(Parser* self, const std::vector<SpecFields>& columns, bool whole_payloads) {
  std::vector<ColumnSpec> specs;
  for (const auto& [key, is_sequence, cell, element, lowest, highest] : columns) {
    specs.push_back({std::string(key.c_str(), key.size()), is_sequence, cell, element, lowest, highest});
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

std::optional<Fault> advance(Walk& walk, Framer& framer, Survey* survey, uint64_t bytes, uint64_t stop_row) {
  framer.recover();
  return if_any(walk.advance(framer, survey, bytes, stop_row));
}

nb::list sightings(const Survey& survey) {
  nb::list all;
  for (bool is_sequence : {false, true}) {
    const Survey::Map& map = survey.maps[is_sequence];
    for (uint32_t id = 0; id < map.sightings.size(); ++id) {
      const Survey::Sighting& seen = map.sightings[id];
      if (!seen.records) continue;
      std::string key = map.keys.name(id);
      all.append(nb::make_tuple(nb::bytes(key.data(), key.size()), is_sequence, seen.tally.kinds,
                                seen.tally.empty_kinds, seen.tally.fewest, seen.tally.most, seen.records));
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

  nb::class_<Framer>(m, "Framer")
      .def("__init__", make_framer)
      .def_prop_ro("offset", [](Framer& self) { return self.input().offset(); })
      .def_prop_ro("fetched", &Framer::fetched)
      .def_prop_ro("row", &Framer::row)
      .def_prop_ro("is_skipping", &Framer::is_skipping)
      .def("abandon_range", &Framer::abandon_range)
      .def("at_end", at_end);

  nb::class_<Parser>(m, "Parser").def("__init__", make_parser).def("read", read_chunk);

  nb::class_<Survey>(m, "Survey")
      .def(nb::init<size_t, size_t>())
      .def_ro("examples", &Survey::examples)
      .def_ro("strangers", &Survey::strangers)
      .def("sightings", sightings);

  nb::class_<Walk>(m, "Walk")
      .def(nb::init<size_t>())
      .def("advance", advance, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), Unlocked())
      .def_ro("rows", &Walk::rows)
      .def_ro("stride", &Walk::stride)
      .def_ro("flaw_row", &Walk::flaw_row)
      .def_prop_ro("flaw", [](const Walk& self) { return if_any(self.flaw); })
      .def_prop_ro("marks", [](const Walk& self) { return nb::bytes(self.marks.data(), self.marks.size() * 8); });

  m.def("encode_examples", encode);
  m.def("starts_with_header",
        [](nb::bytes head) { return head.size() >= kHeaderBytes && is_header(span_of(head).data); });
  m.def("crc32c", [](nb::bytes bytes) { return crc32c(span_of(bytes)); });
  m.def("crc32c_portable", [](nb::bytes bytes) { return crc32c_portable(span_of(bytes)); });
}
