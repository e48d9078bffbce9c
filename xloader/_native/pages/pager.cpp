#include "pages/pager.h"

#include "common/crc.h"
#include "pages/snappy.h"

namespace xloader {
namespace {

constexpr size_t kPieceBytes = 64 << 10;
constexpr size_t kSmallestSparse = 256 << 10;
constexpr size_t kLongestHeader = 256;  // The statistics of numbers are short.
constexpr uint8_t kLevels[] = {0, 1, 2, 3};

const PortableCrc crc32(0xedb88320);

unsigned bits_for(uint8_t highest_level) { return highest_level > 1 ? 2 : highest_level; }

}  // namespace

Pager::Pager(Input::Read read, const ChunkSpec& spec, PageMap map, const RowRanges& wanted, bool verify,
             size_t largest_page)
    : read_(std::move(read)),
      spec_(spec),
      map_(map),
      wanted_(wanted),
      input_(read_, true, spec.start, spec.stop, kPieceBytes),
      verify_(verify),
      largest_page_(largest_page),
      left_in_chunk_(spec.levels) {}

Pager::SparsePage::SparsePage(SeekTable made, const Input::Read& read)
    : table(std::move(made)), reader(table, read, kPieceBytes / 4) {}

std::optional<size_t> Pager::jump_towards(size_t row) {
  if (!map_ || map_.page_of(row) < next_page_) return std::nullopt;
  next_page_ = map_.page_of(row), left_in_page_ = 0;
  return static_cast<size_t>(map_.first_rows[next_page_]);
}

size_t Pager::read_levels(uint8_t* repetitions, uint8_t* definitions, size_t most) {
  while (!left_in_page_ && (map_ ? next_page_ < map_.pages : left_in_chunk_ > 0)) {
    map_ ? turn_mapped_page() : turn_page();
  }
  auto count = static_cast<size_t>(std::min<uint64_t>(most, left_in_page_));
  left_in_page_ -= count;
  if (spec_.is_list) repetitions_.read(Table<uint8_t>{kLevels, 2}, repetitions, count);
  if (spec_.value_level()) {
    definitions_.read(Table<uint8_t>{kLevels, spec_.value_level() + size_t{1}}, definitions, count);
  } else {
    std::memset(definitions, 0, count);
  }
  return count;
}

void Pager::skip_values(size_t count) {
  if (is_indexed_) return indices_.skip(count);
  if (sparse_) {
    sparse_->offset += count * spec_.stored_width;
  } else {
    plain_.take(count * spec_.stored_width);
  }
}

void Pager::turn_page() {
  input_.skip(std::exchange(page_bytes_, 0));
  bool is_first = input_.offset() == spec_.start;
  PageHeader header = take_header(input_, spec_.stop);
  Span stored = take_stored(input_, header);
  if (header.type == kDictionaryPage) {
    require(is_first);
    read_dictionary(header, stored);
    input_.skip(stored.size);
    input_.shrink();
  } else {
    page_bytes_ = stored.size;
    start_data(header, stored);
  }
}

void Pager::turn_mapped_page() {
  size_t page = next_page_++;
  auto start = static_cast<uint64_t>(map_.starts[page]), stop = static_cast<uint64_t>(map_.starts[page + 1]);
  auto first_row = static_cast<size_t>(map_.first_rows[page]), end_row = static_cast<size_t>(map_.first_rows[page + 1]);
  require(spec_.start <= start && start < stop && stop <= spec_.stop);
  auto size = static_cast<size_t>(stop - start);
  size_t wanted_rows = rows_between(wanted_, first_row, end_row);
  bool is_little_wanted = size >= kSmallestSparse && 4 * wanted_rows < 3 * (end_row - first_row);
  sparse_.reset();
  input_ = Input(read_, true, start, stop, is_little_wanted ? kLongestHeader : size);
  PageHeader header = take_header(input_, stop);
  require(header.type != kDictionaryPage && input_.offset() + header.stored_size == stop);
  require(spec_.is_list || header.values == end_row - first_row);
  if (header.encoding != kPlain && !dictionary_.data()) load_dictionary();
  if (!is_little_wanted) return start_data(header, take_stored(input_, header));
  start = input_.offset();
  if (!suits_sparse(header)) {
    input_ = Input(read_, true, start, stop, size);
    return start_data(header, take_stored(input_, header));
  }
  size_t apart = header.repetition_bytes + header.definition_bytes;
  input_ = Input(read_, true, start, stop, apart);
  require(apart <= header.size && input_.fill(apart));
  start_runs(header, {input_.data(), apart}, start_sparse(header, start));
}

void Pager::load_dictionary() {
  auto stop = static_cast<uint64_t>(map_.starts[0]);
  require(spec_.start <= stop && stop <= spec_.stop);
  Input input(read_, true, spec_.start, stop, static_cast<size_t>(stop - spec_.start));
  PageHeader header = take_header(input, stop);
  require(header.type == kDictionaryPage);
  read_dictionary(header, take_stored(input, header));
}

PageHeader Pager::take_header(Input& input, uint64_t stop) {
  auto for_header = static_cast<size_t>(std::min<uint64_t>(kLongestHeader, stop - input.offset()));
  require(for_header && input.fill(for_header));
  Cursor bytes({input.data(), for_header});
  PageHeader header(bytes);
  require(std::max(header.size, header.stored_size) <= largest_page_);
  input.skip(for_header - bytes.left());
  return header;
}

Span Pager::take_stored(Input& input, const PageHeader& header) const {
  require(input.fill(header.stored_size));
  Span stored{input.data(), header.stored_size};
  require(!verify_ || !header.checksum || crc32(stored) == static_cast<uint32_t>(*header.checksum));
  return stored;
}

// In a page that Snappy has shrunk, finding the blocks costs nearly as much as decompressing them.
bool Pager::suits_sparse(const PageHeader& header) const {
  if (spec_.decompress || header.encoding != kPlain || (verify_ && header.checksum)) return false;
  return header.stored_size >= header.size / 10 * 9;
}

// Returns the levels that a version 1 page starts with.
Span Pager::start_sparse(const PageHeader& header, uint64_t start) {
  size_t apart = header.repetition_bytes + header.definition_bytes;
  bool is_snappy = spec_.is_snappy && header.is_compressed;
  SeekTable table(read_, start + apart, header.stored_size - apart, header.size - apart, is_snappy);
  sparse_ = std::make_unique<SparsePage>(std::move(table), read_);
  size_t size = 0;
  for (int kinds = header.type == kDataPage ? spec_.is_list + (spec_.value_level() > 0) : 0; kinds; --kinds) {
    size += 4 + size_t{sparse_->reader.length_at(size)};
  }
  require(size <= sparse_->table.size());
  read_sparse(room_in(page_, size), size);
  return {page_.data(), size};
}

void Pager::read_sparse(uint8_t* out, size_t size) {
  sparse_->reader.read(sparse_->offset, size, out);
  sparse_->offset += size;
}

// What follows any levels that are stored apart.
Span Pager::expand(const PageHeader& header, Span stored, Buffer& into) const {
  size_t apart = header.repetition_bytes + header.definition_bytes;
  require(apart <= header.size);
  size_t size = header.size - apart;
  if (!(spec_.is_snappy || spec_.decompress) || !header.is_compressed || !stored.size) {
    require(size == stored.size);
    return stored;
  }
  if (spec_.decompress) {
    spec_.decompress(stored, room_in(into, size), size);
  } else {
    require(size / kMaxExpansion <= stored.size);
    unsnappy(stored, room_in(into, size), size);
  }
  return {into.data(), size};
}

void Pager::read_dictionary(const PageHeader& header, Span stored) {
  bool is_plain = header.encoding == kPlain || header.encoding == kPlainDictionary;
  require(is_plain && header.size == header.values * spec_.stored_width);
  Span entries = expand(header, stored, dictionary_);
  if (entries.data == stored.data) {
    dictionary_ = Buffer(entries.size);
    std::memcpy(dictionary_.data(), entries.data, entries.size);
  }
  dictionary_size_ = header.values;
}

void Pager::start_data(const PageHeader& header, Span stored) {
  Cursor bytes(stored);
  Span apart = bytes.take(header.repetition_bytes + header.definition_bytes);
  start_runs(header, apart, expand(header, bytes.rest(), page_));
}

void Pager::start_runs(const PageHeader& header, Span stored_apart, Span expanded) {
  require(header.values <= left_in_chunk_);
  left_in_chunk_ -= left_in_page_ = header.values;
  Cursor apart(stored_apart), body(expanded);
  Span repetitions = apart.take(header.repetition_bytes), definitions = apart.take(header.definition_bytes);
  auto take_levels = [&](bool are_runs) {
    require(are_runs);
    return body.take(load<uint32_t>(body.take(4).data));
  };
  if (header.type == kDataPage && spec_.is_list) repetitions = take_levels(header.repetitions_are_runs);
  if (header.type == kDataPage && spec_.value_level()) definitions = take_levels(header.definitions_are_runs);
  repetitions_ = Runs(repetitions, 1);
  definitions_ = Runs(definitions, bits_for(spec_.value_level()));
  is_indexed_ = header.encoding != kPlain;
  if (is_indexed_) {
    require(header.encoding == kRleDictionary || header.encoding == kPlainDictionary);
    unsigned bits = body.left() ? body.byte() : 0;
    indices_ = Runs(body.rest(), bits);
  }
  plain_ = body;
}

}  // namespace xloader
