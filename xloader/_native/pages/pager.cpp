#include "pages/pager.h"

#include "common/crc.h"
#include "pages/snappy.h"

namespace xloader {
namespace {

constexpr size_t kPieceBytes = 64 << 10;
constexpr size_t kLongestHeader = 256;  // The statistics of numbers are short.
constexpr size_t kMostExpansion = 32;   // Snappy's longest copy gives 64 bytes for 3.
constexpr uint8_t kLevels[] = {0, 1, 2, 3};

const PortableCrc crc32(0xedb88320);

unsigned bits_for(uint8_t highest_level) { return highest_level > 1 ? 2 : highest_level; }

}  // namespace

Pager::Pager(int descriptor, const ChunkSpec& spec, bool verify, size_t largest_page)
    : spec_(spec),
      input_(read_descriptor(descriptor), true, spec.start, spec.stop, kPieceBytes),
      verify_(verify),
      largest_page_(largest_page),
      left_in_chunk_(spec.levels) {}

size_t Pager::read_levels(uint8_t* repetitions, uint8_t* definitions, size_t most) {
  while (!left_in_page_ && left_in_chunk_) turn_page();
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

void Pager::turn_page() {
  bool was_dictionary = input_.offset() == spec_.start && dictionary_size_;
  input_.skip(std::exchange(page_bytes_, 0));
  if (was_dictionary) input_.shrink();
  auto for_header = static_cast<size_t>(std::min<uint64_t>(kLongestHeader, spec_.stop - input_.offset()));
  require(for_header && input_.fill(for_header));
  Cursor bytes({input_.data(), for_header});
  PageHeader header(bytes);
  size_t header_bytes = for_header - bytes.left();
  page_bytes_ = header_bytes + header.stored_size;
  require(std::max(header.size, header.stored_size) <= largest_page_ && input_.fill(page_bytes_));
  Span stored{input_.data() + header_bytes, header.stored_size};
  require(!verify_ || !header.checksum || crc32(stored) == static_cast<uint32_t>(*header.checksum));
  header.type == kDictionaryPage ? read_dictionary(header, stored) : start_data(header, stored);
}

// What follows any levels that are stored apart.
Span Pager::expand(const PageHeader& header, Span stored, Buffer& into) const {
  size_t apart = header.repetition_bytes + header.definition_bytes;
  require(apart <= header.size);
  size_t size = header.size - apart;
  if (!spec_.is_snappy || !header.is_compressed || !stored.size) {
    require(size == stored.size);
    return stored;
  }
  require(size / kMostExpansion <= stored.size);
  if (into.capacity() < size + kPadding) into = Buffer(size + kPadding);
  unsnappy(stored, into.data(), size);
  return {into.data(), size};
}

void Pager::read_dictionary(const PageHeader& header, Span stored) {
  bool is_plain = header.encoding == kPlain || header.encoding == kPlainDictionary;
  require(is_plain && input_.offset() == spec_.start && header.size == header.values * spec_.stored_width);
  Span entries = expand(header, stored, dictionary_);
  if (entries.data == stored.data) {
    dictionary_ = Buffer(entries.size);
    std::memcpy(dictionary_.data(), entries.data, entries.size);
  }
  dictionary_size_ = header.values;
}

void Pager::start_data(const PageHeader& header, Span stored) {
  require(header.values <= left_in_chunk_);
  left_in_chunk_ -= left_in_page_ = header.values;
  Cursor apart(stored);
  Span repetitions = apart.take(header.repetition_bytes), definitions = apart.take(header.definition_bytes);
  Cursor body(expand(header, apart.rest(), page_));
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
