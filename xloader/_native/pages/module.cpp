#include <nanobind/nanobind.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "common/capsule.h"
#include "pages/assembler.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

using SpecFields = std::tuple<uint64_t, uint64_t, uint64_t, size_t, size_t, bool, bool, bool, bool>;

class Reader {
 public:
  Reader(int descriptor, const std::vector<SpecFields>& chunks, size_t rows, bool verify, size_t largest_page) {
    columns_.reserve(chunks.size());
    for (const SpecFields& fields : chunks) {
      ChunkSpec spec = std::apply([](auto... each) { return ChunkSpec{each...}; }, fields);
      require(spec.start <= spec.stop && (spec.stored_width == 4 || spec.stored_width == 8));
      columns_.emplace_back(Pager(descriptor, spec, verify, largest_page), spec, rows);
    }
  }
  Reader(const Reader&) = delete;

  nb::capsule read(size_t rows) {
    Column batch;
    batch.length = static_cast<int64_t>(rows);
    batch.buffers.emplace_back();
    try {
      nb::gil_scoped_release unlocked;
      for (Assembler& column : columns_) batch.children.push_back(column.read(rows));
    } catch (const std::system_error&) {
      throw Declined();
    }
    return to_capsule(std::move(batch));
  }

 private:
  std::vector<Assembler> columns_;
};

}  // namespace

NB_MODULE(pages, m) {
  nb::set_leak_warnings(false);
  nb::exception<Declined>(m, "DeclinedError");
  nb::class_<Reader>(m, "Reader")
      .def(nb::init<int, const std::vector<SpecFields>&, size_t, bool, size_t>())
      .def("read", &Reader::read);
}
