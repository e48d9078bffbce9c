#include "records/parser.h"

#include <stdexcept>

#include "common/non_temporal.h"
#include "records/key_order.h"

namespace xloader {

// Records go through in groups, in two steps. The first finds each selected feature's entry. The second decodes them
// column by column, in loops whose branches stay predictable whatever the order of the keys.
class Parser::BatchBuilder {
 public:
  BatchBuilder(const Parser& parser, size_t nesting)
      : parser_(parser),
        nesting_(nesting),
        feature_(nesting),
        group_rows_(std::clamp<size_t>(2048 / (parser.columns_.size() + 1), 12, kMaxGroupRows) / 3 * 3),
        entries_((parser.columns_.size() + 1) * group_rows_) {
    builders_.reserve(parser.columns_.size());
    for (const ColumnSpec& spec : parser.columns_) builders_.emplace_back(spec);
  }

  size_t group_rows() const { return group_rows_; }
  size_t rows() const { return rows_; }

  size_t bytes() const {
    size_t total = 0;
    for (const FeatureBuilder& builder : builders_) total += builder.bytes();
    return total;
  }

  void expect(size_t rows) {
    for (FeatureBuilder& builder : builders_) builder.expect(static_cast<double>(rows) / static_cast<double>(rows_));
  }

  // Returns how many it took. If not all, `fault` is about the next.
  size_t add(const Span* payloads, size_t count, Fault& fault) {
    if (parser_.whole_payloads_) {
      for (FeatureBuilder& builder : builders_) {
        for (size_t row = 0; row < count; ++row) builder.add_bytes(payloads[row]);
      }
    } else {
      count = decode(locate(payloads, count, fault), fault);
    }
    rows_ += count;
    return count;
  }

  Column finish() {
    Column batch;
    batch.length = static_cast<int64_t>(rows_);
    batch.buffers.emplace_back();
    batch.children.reserve(builders_.size());
    for (FeatureBuilder& builder : builders_) batch.children.push_back(builder.finish());
    return batch;
  }

 private:
  size_t locate(const Span* payloads, size_t count, Fault& fault) {
    std::memset(static_cast<void*>(entries_.data()), 0, entries_.size() * sizeof(Span));
    size_t row = 0;
    try {
      for (; row < count; ++row) {
        for (Fields maps(payloads[row], nesting_); maps.next();) {
          if (maps.tag == tag_of(1) || maps.tag == tag_of(2)) locate_in_map(maps.value, maps.tag == tag_of(2), row);
        }
      }
    } catch (const Fault& found) {
      fault = found;
    }
    return row;
  }

  void locate_in_map(Span map, bool is_sequence, size_t row) {
    if (parser_.column_of_[is_sequence].empty()) return;
    const KeyTable::Finder find = parser_.keys_[is_sequence].finder();
    const uint32_t* column_of = parser_.column_of_[is_sequence].data();
    auto place_of = [find, column_of, unwanted = builders_.size(), stride = group_rows_](Span key) {
      uint32_t id = find(key);
      return (id == KeyTable::kUnknown ? unwanted : column_of[id]) * stride;
    };
    if (rows_ + row == 0) orders_[is_sequence].learn(map, nesting_, place_of, builders_.size() * group_rows_);
    orders_[is_sequence].locate(map, nesting_, entries_.data() + row, place_of);
  }

  size_t decode(size_t located, Fault& fault) {
    size_t count = located;
    for (size_t column = 0; column < builders_.size(); ++column) {
      try {
        builders_[column].add_entries(&entries_[column * group_rows_], count, feature_);
      } catch (const Fault& found) {
        fault = found;
        fault.column = static_cast<int64_t>(column);
        count = builders_[column].rows() - rows_;
      }
    }
    if (count < located) {
      for (FeatureBuilder& builder : builders_) builder.truncate(rows_ + count);
    }
    return count;
  }

  const Parser& parser_;
  size_t nesting_;
  Feature feature_;
  size_t group_rows_;
  std::vector<Span> entries_;  // Column by column, and then one for all that are not selected.
  KeyOrder orders_[2];
  std::vector<FeatureBuilder> builders_;
  size_t rows_ = 0;
};

Parser::Parser(std::vector<ColumnSpec> columns, bool whole_payloads)
    : columns_(std::move(columns)), whole_payloads_(whole_payloads) {
  for (uint32_t column = 0; column < columns_.size(); ++column) {
    const ColumnSpec& spec = columns_[column];
    std::string padded = spec.key + std::string(kPadding, '\0');
    if (keys_[spec.is_sequence].finder()({reinterpret_cast<const uint8_t*>(padded.data()), spec.key.size()}) !=
        KeyTable::kUnknown) {
      throw std::invalid_argument("a feature can fill only one column");
    }
    keys_[spec.is_sequence].add(spec.key);
    column_of_[spec.is_sequence].push_back(column);
  }
  for (KeyTable& keys : keys_) keys.remove_collisions();
}

Chunk Parser::read(Framer& framer, size_t rows, size_t chunk_bytes, bool verify, size_t nesting) const {
  // Stored bytes are not held, but a chunk of a few columns from wide records should still come soon.
  const size_t max_stored = 4 * chunk_bytes;
  // Each group visits every column, so even the records of thousands of columns must come several at a time.
  const size_t group_bytes = std::max(kGroupBytes, 256 * columns_.size());
  const NonTemporalWriter publishes_long_values;
  Chunk chunk;
  BatchBuilder batch(*this, nesting);
  Span payloads[kMaxGroupRows];
  while (batch.rows() < rows && chunk.decoded_bytes < chunk_bytes + chunk_bytes / 4 && !chunk.fault.reason) {
    size_t found = framer.peek(payloads, std::min(batch.group_rows(), rows - batch.rows()), group_bytes);
    if (found == 0) {
      if (!framer.at_end()) chunk.fault = framer.skip_record();
      break;
    }
    size_t intact = verify ? count_intact(payloads, found) : found;
    if (intact < found) chunk.fault.reason = "bad_checksum";
    size_t taken = batch.add(payloads, intact, chunk.fault);
    if (taken < found) chunk.fault.offset = framer.offset_of(payloads[taken]);
    if (taken) chunk.stored_bytes += static_cast<size_t>(payloads[taken - 1].end() - payloads[0].data) + kFrameBytes;
    chunk.decoded_bytes = batch.bytes();
    framer.consume(payloads, std::min(taken + 1, found));
    if (batch.rows() == found && taken == found) {
      // The first group shows how many rows fit. What is asked for is then cut evenly, with no sliver at its end.
      size_t fitting =
          std::min(chunk_bytes * found / (chunk.decoded_bytes + 1), max_stored * found / chunk.stored_bytes);
      size_t chunks = (rows - 1) / std::max(found, fitting + fitting / 8) + 1;
      rows = (rows - 1) / chunks + 1;
      batch.expect(rows);
    }
    if (chunk.stored_bytes > 2 * max_stored) break;
  }
  framer.input().shrink();
  chunk.batch = batch.finish();
  return chunk;
}

}  // namespace xloader
