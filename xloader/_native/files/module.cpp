#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include "common/large_frees.h"
#include "common/listed_files.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

std::vector<nb::object> read_parts(nb::iterable files, int64_t most, bool last) {
  const std::vector<FilePart> parts = parts_of(files, most, last);
  expect_large_frees();
  std::vector<nb::object> contents;
  std::vector<char*> places;
  for (const FilePart& part : parts) {
    PyObject* content = PyBytes_FromStringAndSize(nullptr, part.stop - part.start);
    if (!content) throw nb::python_error();
    contents.push_back(nb::steal(content));
    places.push_back(PyBytes_AS_STRING(content));
  }
  std::vector<size_t> failed;
  {
    nb::gil_scoped_release release;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i].read(places[i])) failed.push_back(i);
    }
  }
  for (size_t i : failed) contents[i] = nb::none();
  return contents;
}

}  // namespace

NB_MODULE(files, m) { m.def("read_parts", read_parts); }
