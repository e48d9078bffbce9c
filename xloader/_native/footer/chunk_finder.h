// Finds and checks the column chunks of row groups in small Parquet files, so that all are decoded in one call.
//
// It takes only what is plainly sound, and throws `std::invalid_argument` at all else. Those row groups are then read
// one by one, where the checks are finer and a fault can be named.
#pragma once

#include "footer/footer_writer.h"
#include "footer/metadata.h"
#include "pages/page_header.h"

namespace xloader {

struct JoinedLeaf {
  size_t number;
  int64_t physical_type, length;
  size_t max_repetition, max_definition;
};

class ChunkFinder {
 public:
  // All that the pages may come to, inflated and decoded, is `room` bytes.
  ChunkFinder(std::vector<JoinedLeaf> leaves, double room) : leaves_(std::move(leaves)), room_(room) {
    for (size_t place = 0; place < leaves_.size(); ++place) {
      places_.resize(std::max(places_.size(), leaves_[place].number + 1), kUnwanted);
      require(std::exchange(places_[leaves_[place].number], place) == kUnwanted);
    }
  }

  // Sets an item of `out` for each leaf.
  void find(Span file, size_t group, int64_t rows, ColumnChunkFields* out) {
    thrift::Reader in(footer_in(file));
    size_t groups = 0;
    in.read_struct([&](int64_t id, unsigned type) {
      if (id != 4 || type != thrift::kList) return false;
      require(!groups);
      in.read_list(thrift::kStruct, [&] {
        groups++ == group ? read_group(in, file, rows, out) : static_cast<void>(in.skip(thrift::kStruct));
      });
      return true;
    });
    require(group < groups);
  }

 private:
  static constexpr int64_t kLastCodec = 7, kByteArray = 6, kWidestNumber = 12;
  static constexpr size_t kDeltaByteArray = 7, kUnwanted = SIZE_MAX;

  static void require(bool condition) { thrift::expect(condition, "it cannot be joined"); }

  void read_group(thrift::Reader& in, Span file, int64_t rows, ColumnChunkFields* out) {
    size_t number = 0;
    int64_t stated_rows = -1;
    in.read_struct([&](int64_t id, unsigned type) {
      if (id == 3 && type == thrift::kI64) return stated_rows = in.read_integer(), true;
      if (id != 1 || type != thrift::kList) return false;
      require(!number);
      in.read_list(thrift::kStruct, [&] {
        const size_t place = number < places_.size() ? places_[number] : kUnwanted;
        ++number;
        if (place == kUnwanted) return static_cast<void>(in.skip(thrift::kStruct));
        out[place] = checked(file, ColumnChunk(in), leaves_[place], rows);
      });
      return true;
    });
    require(stated_rows == rows && number >= places_.size());
  }

  ColumnChunkFields checked(Span file, const ColumnChunk& chunk, const JoinedLeaf& leaf, int64_t rows) {
    require(!chunk.is_encrypted && !chunk.is_in_another_file && chunk[ColumnChunk::kType] == leaf.physical_type);
    const int64_t codec = chunk[ColumnChunk::kCodec];
    require(0 <= codec && codec <= kLastCodec);
    chunk.check_against(rows, leaf.max_repetition, leaf.max_definition);
    const auto [start, stop] = chunk.byte_range();
    require(static_cast<uint64_t>(stop) <= file.size);
    check_pages({file.data + start, static_cast<size_t>(stop - start)}, chunk, leaf);
    const int64_t values = chunk[ColumnChunk::kNumValues], uncompressed = chunk[ColumnChunk::kUncompressedSize];
    return {leaf.physical_type, codec, values, uncompressed, stop - start, start};
  }

  // The runs of `count` levels must fill `levels` exactly.
  static void check_levels(Span levels, size_t max_level, uint64_t count) {
    size_t width = 0;
    while (max_level >> width) ++width;
    BasicCursor<thrift::Truncated> in(levels);
    for (uint64_t found = 0; width && found < count;) {
      const uint64_t header = in.varint(), length = header >> 1;
      require(length <= UINT32_MAX);
      const bool is_packed = header & 1;
      in.take(is_packed ? length * width : (width + 7) / 8);
      found += is_packed ? 8 * length : length;
    }
    require(!in.left());
  }

  // No checksum covers a header, so each must fit the footer.
  void check_pages(Span pages, const ColumnChunk& chunk, const JoinedLeaf& leaf) {
    const uint32_t dictionary_encodings = 1u << kPlainDictionary | 1u << kRleDictionary;
    double values = 0, entries = 0, inflated = 0, longest = 0;
    bool has_dictionary = false;
    for (size_t place = 0; place < pages.size;) {
      const PageHeader page({pages.data + place, pages.size - place}, place);
      require(page.compressed_size <= pages.size - page.start);
      const auto size = static_cast<double>(page.uncompressed_size);
      if (page.type == kDictionaryPage) {
        require(place == 0);
        has_dictionary = true, entries = static_cast<double>(page.num_entries), longest = size;
      } else {
        require(page.is_data() && page.uses_dictionary() == has_dictionary && page.encoding < 31);
        require(chunk.encodings & (has_dictionary ? dictionary_encodings : 1u << page.encoding));
        require(page.has_rle_levels(leaf.max_repetition, leaf.max_definition));
        if (page.type == kDataPageV2) {  // If the values are not compressed, nothing else would notice a wrong size.
          const Span levels{pages.data + page.start, page.level_bytes()};
          check_levels({levels.data, page.repetition_bytes}, leaf.max_repetition, page.num_values);
          check_levels({levels.end() - page.definition_bytes, page.definition_bytes}, leaf.max_definition,
                       page.num_values);
        }
        if (page.encoding == kDeltaByteArray) longest = std::max(longest, size);
        values += static_cast<double>(page.num_values);
      }
      inflated += size;
      place = static_cast<size_t>(page.stop());
    }
    require(values == static_cast<double>(chunk[ColumnChunk::kNumValues]));
    // Each value may repeat the longest entry of a dictionary, or the value before it.
    double repeated = leaf.physical_type == kByteArray ? values * longest : 0;
    if (chunk.value_bytes >= 0) repeated = std::min(repeated, static_cast<double>(chunk.value_bytes));
    room_ -= inflated + repeated + (values + entries) * static_cast<double>(std::max(leaf.length, kWidestNumber));
    require(room_ >= 0);
  }

  std::vector<JoinedLeaf> leaves_;
  double room_;
  std::vector<size_t> places_;  // For each leaf of the files, its place among `leaves_`.
};

}  // namespace xloader
