#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <string_view>

#include "common/capsule.h"
#include "pages/assembler.h"
#include "pages/snappy.h"
#include "pages/walk.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

template <typename T, typename... Shape>
using Given = nb::ndarray<const T, Shape..., nb::c_contig, nb::device::cpu>;
using Pairs = Given<int64_t, nb::shape<-1, 2>>;
using MapArrays = Given<int64_t, nb::shape<3, -1>>;
using Bytes = Given<uint8_t, nb::ndim<1>>;
template <typename T>
using Vector = nb::ndarray<nb::numpy, T, nb::ndim<1>, nb::c_contig>;
using SpecFields = std::tuple<uint64_t, uint64_t, uint64_t, size_t, size_t, bool, bool, bool, bool, size_t>;

template <typename T>
Vector<T> to_vector(Buffer&& filled, size_t count) {
  auto* buffer = new Buffer(std::move(filled));
  nb::capsule owner(buffer, [](void* address) noexcept { delete static_cast<Buffer*>(address); });
  return Vector<T>(buffer->data(), {count}, owner);
}

template <typename T>
Vector<T> to_vector(BufferBuilder<T>&& filled) {
  size_t count = filled.size();
  return to_vector<T>(filled.release(), count);
}

// The decoders load whole words, which Python's bytes have no room for.
Span padded(const nb::bytes& bytes, Buffer& into) {
  std::memcpy(room_in(into, bytes.size()), bytes.data(), bytes.size());
  return {into.data(), bytes.size()};
}

// Runs without the GIL. A file that cannot be read is declined, and Python's own read then says why.
template <typename Work>
auto unlocked(Work work) {
  try {
    nb::gil_scoped_release released;
    return work();
  } catch (const std::system_error&) {
    throw Declined();
  }
}

RowRanges to_ranges(const Pairs& pairs) {
  RowRanges ranges;
  for (size_t i = 0; i < pairs.shape(0); ++i) {
    require(0 <= pairs(i, 0) && pairs(i, 0) <= pairs(i, 1));
    ranges.push_back({static_cast<size_t>(pairs(i, 0)), static_cast<size_t>(pairs(i, 1))});
  }
  return ranges;
}

// Some ranges end to end, each filled by `read(start, size, out)`, and then `tail`.
template <typename Read>
Vector<uint8_t> join(const RowRanges& ranges, size_t limit, Read read, std::string_view tail = "") {
  size_t total = tail.size();
  for (auto [start, stop] : ranges) require(stop <= limit && stop < SIZE_MAX / 4 && (total += stop - start) < SIZE_MAX / 4);
  Buffer joined(total);
  unlocked([&] {
    uint8_t* out = joined.data();
    for (auto [start, stop] : ranges) read(start, stop - start, std::exchange(out, out + (stop - start)));
    std::memcpy(out, tail.data(), tail.size());
  });
  return to_vector<uint8_t>(std::move(joined), total);
}

// Where each of `count` values begins that are stored after their lengths, and where the last ends.
template <typename LengthAt>
Vector<int64_t> split(size_t offset, size_t size, size_t count, LengthAt length_at) {
  require(offset <= size && count <= (size - offset) / 4);
  BufferBuilder<int64_t> bounds;
  unlocked([&] {
    int64_t* out = bounds.extend(count + 1);
    for (; count; --count) {
      *out++ = static_cast<int64_t>(offset);
      require(size - offset >= 4);
      offset += 4 + size_t{length_at(offset)};
      require(offset <= size);
    }
    *out = static_cast<int64_t>(offset);
  });
  return to_vector(std::move(bounds));
}

// Has `codec`, a function in Python, decompress a page.
void call_codec(nb::handle codec, Span stored, uint8_t* out, size_t size) {
  nb::gil_scoped_acquire locked;
  auto address = reinterpret_cast<uintptr_t>(stored.data);
  auto page = nb::cast<Bytes>(codec(address, stored.size, size));
  require(page.size() == size);
  nb::gil_scoped_release released;
  std::memcpy(out, page.data(), size);
}

class Reader {
 public:
  Reader(int descriptor, const std::vector<SpecFields>& chunks, std::vector<std::optional<nb::callable>> codecs,
         std::vector<std::optional<MapArrays>> maps, size_t rows, const Pairs& ranges, bool verify, size_t largest_page)
      : codecs_(std::move(codecs)), maps_(std::move(maps)), wanted_(to_ranges(ranges)) {
    require(codecs_.size() == chunks.size() && maps_.size() == chunks.size());
    size_t last = 0;
    for (auto [start, stop] : wanted_) require(std::exchange(last, stop) <= start && start < stop && stop <= rows);
    columns_.reserve(chunks.size());
    for (size_t i = 0; i < chunks.size(); ++i) {
      ChunkSpec spec = std::apply([](auto... each) { return ChunkSpec{each...}; }, chunks[i]);
      require(spec.start <= spec.stop && (spec.stored_width == 4 || spec.stored_width == 8));
      if (const auto& codec = codecs_[i]) {
        spec.decompress = [codec = nb::handle(*codec)](auto... each) { call_codec(codec, each...); };
      }
      PageMap map;
      if (const auto& arrays = maps_[i]) {
        size_t entries = arrays->shape(1);
        require(entries > 1);
        map = {arrays->data(), arrays->data() + entries, arrays->data() + 2 * entries, entries - 1};
      }
      Pager pager(read_counted(descriptor, fetched), spec, map, wanted_, verify, largest_page);
      columns_.emplace_back(std::move(pager), spec, rows);
    }
  }
  Reader(const Reader&) = delete;

  nb::capsule read(size_t rows) {
    Column batch;
    batch.length = static_cast<int64_t>(rows);
    batch.buffers.emplace_back();
    RowRanges ranges = take(rows);
    unlocked([&] {
      for (Assembler& column : columns_) batch.children.push_back(column.read(ranges));
    });
    return to_capsule(std::move(batch));
  }

  uint64_t fetched = 0;

 private:
  RowRanges take(size_t rows) {
    RowRanges ranges;
    while (rows) {
      require(next_range_ < wanted_.size());
      auto [start, stop] = wanted_[next_range_];
      start = std::max(start, row_);
      row_ = start + std::min(rows, stop - start);
      ranges.push_back({start, row_});
      rows -= row_ - start, next_range_ += row_ == stop;
    }
    return ranges;
  }

  std::vector<std::optional<nb::callable>> codecs_;
  std::vector<std::optional<MapArrays>> maps_;
  RowRanges wanted_;
  size_t next_range_ = 0, row_ = 0;
  std::vector<Assembler> columns_;
};

class HeldTable {
 public:
  HeldTable(int descriptor, uint64_t start, size_t stored_size, size_t size, bool is_snappy)
      : table(unlocked(
            [&] { return SeekTable(read_counted(descriptor, scanned), start, stored_size, size, is_snappy); })) {}

  std::pair<Vector<int64_t>, uint64_t> split_values(int descriptor, size_t offset, size_t count) const {
    constexpr size_t kLongValue = 8 << 10, kAhead = 64 << 10;
    uint64_t fetched = 0;
    SeekReader reader(table, read_counted(descriptor, fetched), table.size() / kLongValue > count ? 0 : kAhead);
    auto bounds = split(offset, table.size(), count, [&](size_t at) { return reader.length_at(at); });
    return {bounds, fetched};
  }

  std::pair<Vector<uint8_t>, uint64_t> read(int descriptor, const Pairs& spans) const {
    constexpr size_t kAhead = 16 << 10;
    uint64_t fetched = 0;
    SeekReader reader(table, read_counted(descriptor, fetched), kAhead);
    auto data = join(to_ranges(spans), table.size(), [&](auto... each) { reader.read(each...); });
    return {data, fetched};
  }

  uint64_t scanned = 0;
  SeekTable table;
};

std::pair<nb::bytes, uint64_t> walk(int descriptor, uint64_t start, uint64_t stop) {
  uint64_t fetched = 0;
  auto pages = unlocked([&] { return walk_pages(read_counted(descriptor, fetched), start, stop); });
  return {nb::bytes(pages.data(), pages.size() * sizeof(WalkedPage)), fetched};
}

Vector<uint8_t> read_spans(int descriptor, const std::vector<std::pair<size_t, size_t>>& spans, nb::bytes tail) {
  RowRanges ranges;
  for (auto [start, stop] : spans) require(start <= stop), ranges.push_back({start, stop});
  Input::Read read = read_descriptor(descriptor);
  return join(ranges, SIZE_MAX, [&](auto... each) { read_exactly(read, each...); }, {tail.c_str(), tail.size()});
}

Vector<int64_t> split_values(Bytes body, size_t count) {
  return split(0, body.size(), count, [&](size_t at) { return load<uint32_t>(body.data() + at); });
}

nb::bytes snappy_prefix(nb::bytes stored, size_t size) {
  Buffer in, out;
  require(size / kMaxExpansion <= stored.size());
  unsnappy<true>(padded(stored, in), room_in(out, size), size);
  return nb::bytes(out.data(), size);
}

Vector<uint32_t> decode_runs(nb::bytes stored, unsigned bits, size_t count) {
  Buffer in;
  BufferBuilder<uint32_t> numbers;
  visit_runs(padded(stored, in), bits, count, [&](uint64_t number, size_t repeats) {
    std::fill_n(numbers.extend(repeats), repeats, static_cast<uint32_t>(number));
  });
  return to_vector(std::move(numbers));
}

std::tuple<size_t, bool, size_t> count_zeros(nb::bytes stored, unsigned bits, size_t count) {
  Buffer in;
  size_t zeros = 0, seen = 0;
  bool starts_with_zero = false;
  size_t size = visit_runs(padded(stored, in), bits, count, [&](uint64_t number, size_t repeats) {
    if (!seen) starts_with_zero = !number;
    zeros += number ? 0 : repeats, seen += repeats;
  });
  return {zeros, starts_with_zero, size};
}

}  // namespace

NB_MODULE(pages, m) {
  nb::set_leak_warnings(false);
  adopt_pool();
  nb::exception<Declined>(m, "DeclinedError", PyExc_ValueError);
  nb::class_<Reader>(m, "Reader")
      .def(nb::init<int, const std::vector<SpecFields>&, std::vector<std::optional<nb::callable>>,
                    std::vector<std::optional<MapArrays>>, size_t, const Pairs&, bool, size_t>())
      .def("read", &Reader::read)
      .def_ro("fetched", &Reader::fetched);
  nb::class_<HeldTable>(m, "SeekTable")
      .def(nb::init<int, uint64_t, size_t, size_t, bool>())
      .def("split_values", &HeldTable::split_values)
      .def("read", &HeldTable::read)
      .def_ro("scanned", &HeldTable::scanned)
      .def_prop_ro("nbytes", [](const HeldTable& held) { return held.table.bytes(); })
      .def_prop_ro("largest_block", [](const HeldTable& held) { return held.table.largest_block(); });
  m.def("walk", walk);
  m.def("read_spans", read_spans);
  m.def("split_values", split_values);
  m.def("snappy_prefix", snappy_prefix);
  m.def("decode_runs", decode_runs);
  m.def("count_zeros", count_zeros);
}
