#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <deque>
#include <string_view>

#include "common/capsule.h"
#include "common/non_temporal.h"
#include "pages/column_reader.h"
#include "pages/joined_chunks.h"
#include "pages/snappy.h"
#include "pages/zstd.h"

namespace nb = nanobind;
using namespace xloader;

namespace {

template <typename T, typename... Shape>
using ArrayView = nb::ndarray<const T, Shape..., nb::c_contig, nb::device::cpu>;
using Pairs = ArrayView<int64_t, nb::shape<-1, 2>>;
using IndexTable = ArrayView<int64_t, nb::shape<3, -1>>;
using Bytes = ArrayView<uint8_t, nb::ndim<1>>;
template <typename T>
using Vector = nb::ndarray<nb::numpy, T, nb::ndim<1>, nb::c_contig>;
using LeafFields = std::tuple<size_t, size_t, bool, bool, bool, bool, size_t>;
using SpecFields = std::tuple<LeafFields, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, nb::object>;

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

Span to_span(const nb::bytes& bytes) { return {static_cast<const uint8_t*>(bytes.data()), bytes.size()}; }
nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

// The decoders load whole words, which Python's bytes have no room for.
Span padded(const nb::bytes& bytes, Buffer& into) {
  std::memcpy(reserve_padded(into, bytes.size()), bytes.data(), bytes.size());
  return {into.data(), bytes.size()};
}

// A file that cannot be read, or a damaged page header, is declined. Python's own read, or pyarrow, then says why.
template <typename Work>
auto without_gil(Work work) {
  try {
    nb::gil_scoped_release released;
    const NonTemporalWriter publishes_long_values;
    return work();
  } catch (const std::system_error&) {
    throw Declined();
  } catch (const std::invalid_argument&) {
    throw Declined();
  }
}

Ranges to_ranges(const Pairs& pairs) {
  Ranges ranges;
  for (size_t i = 0; i < pairs.shape(0); ++i) {
    require(0 <= pairs(i, 0) && pairs(i, 0) <= pairs(i, 1));
    ranges.push_back({static_cast<size_t>(pairs(i, 0)), static_cast<size_t>(pairs(i, 1))});
  }
  return ranges;
}

// Some byte ranges end to end, each filled by `read(start, size, out)`, and then `tail`.
template <typename Read>
Vector<uint8_t> join(const Ranges& ranges, size_t limit, Read read, std::string_view tail = "") {
  size_t total = tail.size();
  for (auto [start, stop] : ranges) {
    require(stop <= limit && stop < SIZE_MAX / 4 && (total += stop - start) < SIZE_MAX / 4);
  }
  Buffer joined(total);
  without_gil([&] {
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
  without_gil([&] {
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

// Has `codec`, a function in Python, decompress a page into `out`.
void call_codec(nb::handle codec, Span stored, uint8_t* out, size_t size) {
  nb::gil_scoped_acquire locked;
  auto view = [](const uint8_t* data, size_t bytes, int access) {
    auto* memory = reinterpret_cast<char*>(const_cast<uint8_t*>(data));
    nb::object made = nb::steal(PyMemoryView_FromMemory(memory, static_cast<Py_ssize_t>(bytes), access));
    if (!made) throw nb::python_error();
    return made;
  };
  codec(view(stored.data, stored.size, PyBUF_READ), view(out, size, PyBUF_WRITE));
}

// Reads a file that has no descriptor through `fetch(start, stop)`, a function in Python that gives a buffer.
class Fetched {
 public:
  explicit Fetched(nb::handle fetch) : fetch_(fetch) {}
  Fetched(const Fetched&) = delete;
  ~Fetched() { PyBuffer_Release(&view_); }

  // The buffer is kept until the next call, so that the copy needs no GIL, and a call takes it only once.
  size_t read(uint8_t* into, size_t size, uint64_t offset) {
    {
      nb::gil_scoped_acquire locked;
      PyBuffer_Release(&view_);
      if (PyObject_GetBuffer(fetch_(offset, offset + size).ptr(), &view_, PyBUF_SIMPLE)) throw nb::python_error();
    }
    size = std::min(size, static_cast<size_t>(view_.len));
    if (size) std::memcpy(into, view_.buf, size);
    return size;
  }

 private:
  nb::handle fetch_;
  Py_buffer view_{};
};

LeafType to_leaf_type(const LeafFields& fields) {
  auto type = std::apply([](auto... each) { return LeafType{each...}; }, fields);
  require(type.is_text() ? type.width == 4 || type.width == 8 : type.width <= type.stored_width);
  require(!type.is_number() || type.stored_width == 4 || type.stored_width == 8);
  return type;
}

// The column chunks that a read takes, converted once for all reads.
struct ChunkSpecs {
  explicit ChunkSpecs(const std::vector<SpecFields>& chunks) {
    for (const auto& [leaf, start, stop, levels, uncompressed_bytes, text_bytes, codec] : chunks) {
      require(start <= stop);
      ColumnChunkSpec spec{to_leaf_type(leaf), start, stop, levels, uncompressed_bytes, text_bytes};
      if (nb::isinstance<Zstd>(codec)) {
        spec.decompress = nb::cast<Zstd>(codec);
      } else if (nb::isinstance<nb::bool_>(codec)) {
        spec.is_snappy = nb::cast<bool>(codec);
      } else {
        spec.decompress = [held = nb::handle(codecs.emplace_back(codec))](auto... each) { call_codec(held, each...); };
      }
      specs.push_back(std::move(spec));
    }
  }

  std::vector<ColumnChunkSpec> specs;
  std::vector<nb::object> codecs;
};

// The same ranges of rows from several column chunks, as record batches.
class BatchReader {
 public:
  using ByteRanges = std::vector<std::pair<size_t, size_t>>;

  BatchReader(nb::object file, const ChunkSpecs& chunks, std::vector<std::optional<IndexTable>> indexes,
              const std::vector<ByteRanges>& announced, const std::vector<size_t>& max_entries,
              size_t max_text_bytes, size_t rows, const Pairs& ranges, bool verify, size_t max_page_bytes)
      : file_(std::move(file)),
        specs_(chunks.specs),
        indexes_(std::move(indexes)),
        wanted_(to_ranges(ranges)),
        group_rows_(rows),
        verify_(verify),
        max_page_bytes_(max_page_bytes) {
    constexpr size_t kLocalPiece = 64 << 10, kMaxRemotePiece = 1 << 20, kRemotePieces = 8 << 20;
    const size_t count = chunks.specs.size();
    const bool is_local = nb::isinstance<nb::int_>(file_);
    require(indexes_.size() == count && max_entries.size() == count && announced.size() == (is_local ? 0 : count));
    size_t last = 0;
    for (auto [start, stop] : wanted_) require(std::exchange(last, stop) <= start && start < stop && stop <= rows);
    columns_.resize(count);
    for (size_t i = 0; i < count; ++i) {
      ColumnState& column = columns_[i];
      if (const auto& arrays = indexes_[i]) {
        size_t entries = arrays->shape(1);
        require(entries > 1);
        column.index = {arrays->data(), arrays->data() + entries, arrays->data() + 2 * entries, entries - 1};
      }
      column.limits = {max_entries[i], max_text_bytes};
      ChunkSource& source = column.source;
      if (is_local) {
        source.read = read_counted(nb::cast<int>(file_), column.bytes_read), source.piece = kLocalPiece;
      } else {
        source.read = [from = &fetched_.emplace_back(file_)](auto... each) { return from->read(each...); };
        source.piece = std::clamp(kRemotePieces / count, kLocalPiece, kMaxRemotePiece);
        for (auto [start, stop] : announced[i]) source.announced.push_back({start, stop});
      }
    }
  }
  BatchReader(const BatchReader&) = delete;
  ~BatchReader() { release_unclaimed(); }

  void begin(size_t rows) {
    release_unclaimed();
    ranges_ = take(rows), rows_ = rows, undecoded_ = columns_.size();
    built_.clear(), built_.resize(columns_.size());
  }

  // Readers are also made and ended here, and the batch exported, so that none of it holds the GIL.
  void decode(size_t start, size_t stop) {
    require(start < stop && stop <= built_.size());
    without_gil([&] {
      for (size_t i = start; i < stop; ++i) {
        ColumnState& column = columns_[i];
        if (!column.reader) {
          PageReader pages(column.source, specs_[i], column.index, wanted_, verify_, max_page_bytes_);
          column.reader = std::make_unique<ColumnReader>(std::move(pages), specs_[i], group_rows_, column.limits);
        }
        built_[i] = column.reader->read(ranges_);
        if (next_range_ == wanted_.size()) column.reader.reset();
      }
      if (!(undecoded_ -= stop - start)) export_batch(std::exchange(built_, {}), rows_, &exported_);
    });
  }

  std::pair<uintptr_t, nb::tuple> finish() {
    require(exported_.release);
    nb::list encoded;
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (specs_[i].is_text() && exported_.children[i]->dictionary) encoded.append(i);
    }
    return {reinterpret_cast<uintptr_t>(&exported_), nb::tuple(encoded)};
  }

  uint64_t take_bytes_read() {
    uint64_t total = 0;
    for (ColumnState& column : columns_) total += std::exchange(column.bytes_read, 0);
    return total;
  }

 private:
  // Columns share nothing that changes, since several threads may decode.
  struct ColumnState {
    ChunkSource source;
    OffsetIndex index;
    TextLimits limits;
    uint64_t bytes_read = 0;
    std::unique_ptr<ColumnReader> reader;
  };

  void release_unclaimed() {
    if (exported_.release) exported_.release(&exported_);
  }

  Ranges take(size_t rows) {
    Ranges ranges;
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

  nb::object file_;
  const std::vector<ColumnChunkSpec>& specs_;
  std::vector<std::optional<IndexTable>> indexes_;
  Ranges wanted_, ranges_;
  size_t group_rows_;
  bool verify_;
  size_t max_page_bytes_;
  size_t next_range_ = 0, row_ = 0, rows_ = 0;
  std::deque<Fetched> fetched_;
  std::vector<ColumnState> columns_;
  std::atomic<size_t> undecoded_ = 0;
  std::vector<DecodedColumn> built_;
  ArrowArray exported_{};
};

nb::capsule decode_joined(const std::vector<nb::bytes>& contents, ArrayView<int64_t, nb::shape<-1, -1, 6>> table,
                          const std::vector<LeafFields>& leaves, std::vector<size_t> group_rows, const Zstd& zstd,
                          bool verify, size_t max_bytes) {
  require(table.shape(0) == group_rows.size() && table.shape(1) == leaves.size() && contents.size() == table.shape(0));
  std::vector<Span> files(contents.size());
  std::transform(contents.begin(), contents.end(), files.begin(), to_span);
  const auto* chunks = reinterpret_cast<const JoinedChunk*>(table.data());
  const JoinedChunks joined{std::move(files), chunks, leaves.size(), std::move(group_rows), zstd, verify, max_bytes};
  Column batch;
  batch.length = static_cast<int64_t>(joined.rows());
  batch.buffers.emplace_back();
  without_gil([&] {
    for (size_t leaf = 0; leaf < leaves.size(); ++leaf) {
      batch.children.push_back(joined.decode(leaf, to_leaf_type(leaves[leaf])).column);
    }
  });
  return to_capsule(std::move(batch));
}

// A SeekTable that tells how many bytes each use has read.
class CountedSeekTable {
 public:
  CountedSeekTable(int descriptor, uint64_t start, size_t stored_size, size_t size, bool is_snappy)
      : table(without_gil(
            [&] { return SeekTable(read_counted(descriptor, bytes_scanned), start, stored_size, size, is_snappy); })) {}

  std::pair<Vector<int64_t>, uint64_t> split_values(int descriptor, size_t offset, size_t count) const {
    constexpr size_t kLongValue = 8 << 10, kAhead = 64 << 10;
    uint64_t bytes_read = 0;
    SeekReader reader(table, read_counted(descriptor, bytes_read), table.size() / kLongValue > count ? 0 : kAhead);
    auto bounds = split(offset, table.size(), count, [&](size_t at) { return reader.length_at(at); });
    return {bounds, bytes_read};
  }

  std::pair<Vector<uint8_t>, uint64_t> read(int descriptor, const Pairs& byte_ranges) const {
    constexpr size_t kAhead = 16 << 10;
    uint64_t bytes_read = 0;
    SeekReader reader(table, read_counted(descriptor, bytes_read), kAhead);
    auto data = join(to_ranges(byte_ranges), table.size(), [&](auto... each) { reader.read(each...); });
    return {data, bytes_read};
  }

  uint64_t bytes_scanned = 0;
  SeekTable table;
};

std::pair<nb::bytes, uint64_t> scan(int descriptor, uint64_t start, uint64_t stop) {
  uint64_t bytes_read = 0;
  auto pages = without_gil([&] { return scan_pages(read_counted(descriptor, bytes_read), start, stop); });
  return {nb::bytes(pages.data(), pages.size() * sizeof(ScannedPage)), bytes_read};
}

// Damage leaves a chunk without an index. A read from its start then reports it.
std::pair<nb::list, uint64_t> index_chunks(int descriptor, int64_t rows,
                                           const std::vector<std::tuple<uint64_t, uint64_t, int64_t>>& chunks) {
  uint64_t bytes_read = 0;
  std::vector<IndexLines> indexes;
  without_gil([&] {
    const Input::Read read = read_counted(descriptor, bytes_read);
    for (auto [start, stop, width] : chunks) {
      IndexLines& index = indexes.emplace_back();
      try {
        require(width > 0);
        index = index_even_rows(scan_pages(read, start, stop), static_cast<int64_t>(stop), rows, width);
      } catch (const std::runtime_error&) {
      } catch (const std::invalid_argument&) {
      }
    }
  });
  nb::list found;
  for (const auto& [table, encoded] : indexes) {
    found.append(nb::make_tuple(nb::bytes(table.data(), table.size() * sizeof(int64_t)), encoded));
  }
  return {found, bytes_read};
}

Vector<uint8_t> read_byte_ranges(int descriptor, const std::vector<std::pair<size_t, size_t>>& byte_ranges,
                                 nb::bytes tail) {
  Ranges ranges;
  for (auto [start, stop] : byte_ranges) require(start <= stop), ranges.push_back({start, stop});
  Input::Read read = read_descriptor(descriptor);
  return join(ranges, SIZE_MAX, [&](auto... each) { read_exactly(read, each...); }, {tail.c_str(), tail.size()});
}

Vector<int64_t> split_values(Bytes body, size_t count) {
  return split(0, body.size(), count, [&](size_t at) { return load<uint32_t>(body.data() + at); });
}

std::optional<PageHeader> parse_page_header(nb::bytes stored, uint64_t place, bool sizes_only) {
  try {
    return PageHeader(to_span(stored), place, sizes_only);
  } catch (const thrift::Truncated&) {
    return std::nullopt;
  }
}

nb::bytes snappy_prefix(nb::bytes stored, size_t size) {
  Buffer in, out;
  require(size / kMaxExpansion <= stored.size());
  snappy_decompress<true>(padded(stored, in), reserve_padded(out, size), size);
  return nb::bytes(out.data(), size);
}

Vector<uint32_t> decode_rle(nb::bytes stored, unsigned bits, size_t count) {
  Buffer in;
  BufferBuilder<uint32_t> numbers;
  RleDecoder(padded(stored, in), bits, true).visit(count, [&](uint32_t number, size_t repeats) {
    std::fill_n(numbers.extend(repeats), repeats, number);
  });
  return to_vector(std::move(numbers));
}

std::tuple<size_t, bool, int64_t> count_zeros(nb::bytes stored, unsigned bits, size_t count) {
  Buffer in;
  size_t zeros = 0, seen = 0;
  bool starts_with_zero = false;
  RleDecoder decoder(padded(stored, in), bits, true);
  decoder.visit(count, [&](uint32_t number, size_t repeats) {
    if (!seen) starts_with_zero = !number;
    zeros += number ? 0 : repeats, seen += repeats;
  });
  return {zeros, starts_with_zero, static_cast<int64_t>(stored.size()) - decoder.bytes_left()};
}

}  // namespace

NB_MODULE(pages, m) {
  nb::set_leak_warnings(false);
  adopt_pool();
  nb::exception<Declined>(m, "DeclinedError", PyExc_ValueError);
  nb::class_<PageHeader>(m, "PageHeader")
      .def_ro("header_size", &PageHeader::header_size)
      .def_ro("start", &PageHeader::start)
      .def_prop_ro("stop", &PageHeader::stop)
      .def_ro("uncompressed_size", &PageHeader::uncompressed_size)
      .def_ro("compressed_size", &PageHeader::compressed_size)
      .def_ro("crc", &PageHeader::crc)
      .def_ro("num_values", &PageHeader::num_values)
      .def_ro("num_entries", &PageHeader::num_entries)
      .def_ro("encoding", &PageHeader::encoding)
      .def_prop_ro("uses_dictionary", &PageHeader::uses_dictionary)
      .def_prop_ro("is_v2", [](const PageHeader& header) { return header.type == kDataPageV2; })
      .def_ro("is_compressed", &PageHeader::is_compressed)
      .def_ro("repetition_bytes", &PageHeader::repetition_bytes)
      .def_prop_ro("level_bytes", &PageHeader::level_bytes)
      .def("has_rle_levels", &PageHeader::has_rle_levels);
  nb::class_<Zstd>(m, "Zstd").def(nb::init<const Zstd::Addresses&>());
  nb::class_<ChunkSpecs>(m, "ChunkSpecs").def(nb::init<const std::vector<SpecFields>&>());
  nb::class_<BatchReader>(m, "BatchReader")
      .def(nb::init<nb::object, const ChunkSpecs&, std::vector<std::optional<IndexTable>>,
                    const std::vector<BatchReader::ByteRanges>&, const std::vector<size_t>&, size_t, size_t,
                    const Pairs&, bool, size_t>(),
           nb::keep_alive<1, 3>())
      .def("begin", &BatchReader::begin)
      .def("decode", &BatchReader::decode)
      .def("finish", &BatchReader::finish)
      .def("take_bytes_read", &BatchReader::take_bytes_read);
  nb::class_<CountedSeekTable>(m, "SeekTable")
      .def(nb::init<int, uint64_t, size_t, size_t, bool>())
      .def("split_values", &CountedSeekTable::split_values)
      .def("read", &CountedSeekTable::read)
      .def_ro("bytes_scanned", &CountedSeekTable::bytes_scanned)
      .def_prop_ro("nbytes", [](const CountedSeekTable& held) { return held.table.bytes(); })
      .def_prop_ro("largest_block", [](const CountedSeekTable& held) { return held.table.largest_block(); });
  m.def("parse_page_header", parse_page_header, nb::arg(), nb::arg(), nb::arg("sizes_only") = false);
  m.def("write_page_header",
        [](int64_t size, const std::array<int64_t, 6>& details) { return to_bytes(write_page_header(size, details)); });
  m.def("decode_joined", decode_joined);
  m.def("scan_pages", scan);
  m.def("index_chunks", index_chunks);
  m.def("read_byte_ranges", read_byte_ranges);
  m.def("split_values", split_values);
  m.def("snappy_size", [](nb::bytes stored) { return Cursor(to_span(stored)).varint(); });
  m.def("snappy_prefix", snappy_prefix);
  m.def("decode_rle", decode_rle);
  m.def("encode_rle", [](ArrayView<uint32_t, nb::ndim<1>> numbers, unsigned bits) {
    return to_bytes(encode_rle(numbers.data(), numbers.size(), bits));
  });
  m.def("count_zeros", count_zeros);
}
