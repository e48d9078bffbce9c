#include "pages/page_reader.h"

#include "common/crc.h"
#include "pages/snappy.h"

namespace xloader {
namespace {

constexpr size_t kPieceBytes = 64 << 10;
constexpr size_t kMinSparseBytes = 256 << 10;
constexpr size_t kMaxHeaderBytes = 256;  // The statistics of numbers are short.
constexpr uint8_t kLevels[] = {0, 1, 2, 3};

const PortableCrc crc32(0xedb88320);

unsigned bits_for(uint8_t highest_level) { return highest_level > 1 ? 2 : highest_level; }

}  // namespace

PageReader::PageReader(Input::Read read, const ColumnChunkSpec& spec, OffsetIndex index, const Ranges& wanted,
                       bool verify, size_t max_page_bytes)
    : read_(std::move(read)),
      spec_(spec),
      index_(index),
      wanted_(wanted),
      input_(read_, true, spec.start, spec.stop, kPieceBytes),
      verify_(verify),
      max_page_bytes_(std::min<size_t>(max_page_bytes, INT32_MAX)),
      left_in_chunk_(spec.levels) {}

PageReader::SparsePage::SparsePage(SeekTable made, const Input::Read& read)
    : table(std::move(made)), reader(table, read, kPieceBytes / 4) {}

std::optional<size_t> PageReader::seek_to_page_of(size_t row) {
  if (!index_ || index_.page_of(row) < next_page_) return std::nullopt;
  next_page_ = index_.page_of(row), left_in_page_ = 0;
  return static_cast<size_t>(index_.first_rows[next_page_]);
}

size_t PageReader::read_levels(uint8_t* repetitions, uint8_t* definitions, size_t max_count) {
  while (!left_in_page_ && (index_ ? next_page_ < index_.pages : left_in_chunk_ > 0)) {
    index_ ? read_indexed_page() : read_next_page();
  }
  auto count = static_cast<size_t>(std::min<uint64_t>(max_count, left_in_page_));
  left_in_page_ -= count;
  if (spec_.is_list) repetitions_.read(LookupTable<uint8_t>{kLevels, 2}, repetitions, count);
  if (spec_.value_level()) {
    definitions_.read(LookupTable<uint8_t>{kLevels, spec_.value_level() + size_t{1}}, definitions, count);
  } else {
    std::memset(definitions, 0, count);
  }
  return count;
}

void PageReader::skip_values(size_t count) {
  if (uses_dictionary_) return indices_.skip(count);
  if (sparse_) {
    sparse_->offset += count * spec_.stored_width;
  } else {
    plain_.take(count * spec_.stored_width);
  }
}

void PageReader::read_next_page() {
  input_.skip(std::exchange(page_bytes_, 0));
  bool is_first = input_.offset() == spec_.start;
  PageHeader header = read_header(input_, spec_.stop);
  Span stored = read_body(input_, header);
  if (header.type == kDictionaryPage) {
    require(is_first);
    read_dictionary(header, stored);
    input_.skip(stored.size);
    input_.shrink();
  } else {
    page_bytes_ = stored.size;
    start_data_page(header, stored);
  }
}

void PageReader::read_indexed_page() {
  size_t page = next_page_++;
  auto start = static_cast<uint64_t>(index_.starts[page]), stop = static_cast<uint64_t>(index_.starts[page + 1]);
  auto first_row = static_cast<size_t>(index_.first_rows[page]);
  auto end_row = static_cast<size_t>(index_.first_rows[page + 1]);
  require(spec_.start <= start && start < stop && stop <= spec_.stop);
  auto size = static_cast<size_t>(stop - start);
  size_t wanted_rows = rows_between(wanted_, first_row, end_row);
  bool is_little_wanted = size >= kMinSparseBytes && 4 * wanted_rows < 3 * (end_row - first_row);
  sparse_.reset();
  input_ = Input(read_, true, start, stop, is_little_wanted ? kMaxHeaderBytes : size);
  PageHeader header = read_header(input_, stop);
  require(header.is_data() && header.stop() == stop);
  require(spec_.is_list || header.num_values == end_row - first_row);
  if (header.encoding != kPlain && !dictionary_.data()) load_dictionary();
  if (!is_little_wanted) return start_data_page(header, read_body(input_, header));
  start = input_.offset();
  if (!suits_sparse(header)) {
    input_ = Input(read_, true, start, stop, size);
    return start_data_page(header, read_body(input_, header));
  }
  size_t level_bytes = header.level_bytes();
  input_ = Input(read_, true, start, stop, level_bytes);
  require(input_.fill(level_bytes));
  start_decoders(header, {input_.data(), level_bytes}, start_sparse(header));
}

void PageReader::load_dictionary() {
  auto stop = static_cast<uint64_t>(index_.starts[0]);
  require(spec_.start <= stop && stop <= spec_.stop);
  Input input(read_, true, spec_.start, stop, static_cast<size_t>(stop - spec_.start));
  PageHeader header = read_header(input, stop);
  require(header.type == kDictionaryPage);
  read_dictionary(header, read_body(input, header));
}

PageHeader PageReader::read_header(Input& input, uint64_t stop) {
  auto for_header = static_cast<size_t>(std::min<uint64_t>(kMaxHeaderBytes, stop - input.offset()));
  require(for_header && input.fill(for_header));
  PageHeader header({input.data(), for_header}, input.offset());
  require(header.is_data() || header.type == kDictionaryPage);
  require(std::max(header.uncompressed_size, header.compressed_size) <= max_page_bytes_);
  input.skip(header.header_size);
  return header;
}

Span PageReader::read_body(Input& input, const PageHeader& header) const {
  require(input.fill(header.compressed_size));
  Span stored{input.data(), header.compressed_size};
  require(!verify_ || !header.crc || crc32(stored) == *header.crc);
  return stored;
}

// In a page that Snappy has shrunk, finding the blocks costs nearly as much as decompressing them.
bool PageReader::suits_sparse(const PageHeader& header) const {
  if (spec_.decompress || header.encoding != kPlain || (verify_ && header.crc)) return false;
  return header.compressed_size >= header.uncompressed_size / 10 * 9;
}

// Returns the levels that a version 1 page starts with.
Span PageReader::start_sparse(const PageHeader& header) {
  size_t level_bytes = header.level_bytes();
  bool is_snappy = spec_.is_snappy && header.is_compressed;
  SeekTable table(read_, header.start + level_bytes, header.compressed_size - level_bytes,
                  header.uncompressed_size - level_bytes, is_snappy);
  sparse_ = std::make_unique<SparsePage>(std::move(table), read_);
  size_t size = 0;
  for (int kinds = header.type == kDataPage ? spec_.is_list + (spec_.value_level() > 0) : 0; kinds; --kinds) {
    size += 4 + size_t{sparse_->reader.length_at(size)};
  }
  require(size <= sparse_->table.size());
  read_sparse(reserve_padded(page_, size), size);
  return {page_.data(), size};
}

void PageReader::read_sparse(uint8_t* out, size_t size) {
  sparse_->reader.read(sparse_->offset, size, out);
  sparse_->offset += size;
}

// `stored` is what follows the levels of a version 2 page, or all of any other.
Span PageReader::decompress(const PageHeader& header, Span stored, Buffer& into) const {
  size_t size = header.uncompressed_size - header.level_bytes();
  if (!(spec_.is_snappy || spec_.decompress) || !header.is_compressed || !stored.size) {
    require(size == stored.size);
    return stored;
  }
  if (spec_.decompress) {
    spec_.decompress(stored, reserve_padded(into, size), size);
  } else {
    require(size / kMaxExpansion <= stored.size);
    snappy_decompress(stored, reserve_padded(into, size), size);
  }
  return {into.data(), size};
}

void PageReader::read_dictionary(const PageHeader& header, Span stored) {
  bool is_plain = header.encoding == kPlain || header.encoding == kPlainDictionary;
  require(is_plain && header.uncompressed_size == header.num_entries * spec_.stored_width);
  Span entries = decompress(header, stored, dictionary_);
  if (entries.data == stored.data) {
    dictionary_ = Buffer(entries.size);
    std::memcpy(dictionary_.data(), entries.data, entries.size);
  }
  dictionary_size_ = header.num_entries;
}

void PageReader::start_data_page(const PageHeader& header, Span stored) {
  Cursor bytes(stored);
  Span levels = bytes.take(header.level_bytes());
  start_decoders(header, levels, decompress(header, bytes.rest(), page_));
}

void PageReader::start_decoders(const PageHeader& header, Span stored_levels, Span decompressed) {
  require(header.num_values <= left_in_chunk_ && header.has_rle_levels(spec_.is_list, spec_.value_level()));
  left_in_chunk_ -= left_in_page_ = header.num_values;
  Cursor levels(stored_levels), body(decompressed);
  Span repetitions = levels.take(header.repetition_bytes), definitions = levels.take(header.definition_bytes);
  auto take_levels = [&] { return body.take(load<uint32_t>(body.take(4).data)); };
  if (header.type == kDataPage && spec_.is_list) repetitions = take_levels();
  if (header.type == kDataPage && spec_.value_level()) definitions = take_levels();
  repetitions_ = RleDecoder(repetitions, 1);
  definitions_ = RleDecoder(definitions, bits_for(spec_.value_level()));
  uses_dictionary_ = header.uses_dictionary();
  require(uses_dictionary_ || header.encoding == kPlain);
  if (uses_dictionary_) {
    unsigned bits = body.left() ? body.byte() : 0;
    indices_ = RleDecoder(body.rest(), bits);
  }
  plain_ = body;
}

}  // namespace xloader
