// Reads records into the columns of a record batch.
#pragma once

#include "records/feature_builder.h"
#include "records/framing.h"
#include "records/key_table.h"

namespace xloader {

struct Chunk {
  Column batch;
  size_t decoded_bytes = 0;  // Values and offsets.
  size_t stored_bytes = 0;
  Fault fault;  // Of the record after the batch, which was passed.
};

// Made once for a choice of columns, and then shared by any number of threads.
class Parser {
 public:
  // With `whole_payloads`, each column is binary, and gets the payloads unparsed.
  Parser(std::vector<ColumnSpec> columns, bool whole_payloads);

  // Stops after `rows`, at about `chunk_bytes`, at the end, or at a fault.
  Chunk read(Framer& framer, size_t rows, size_t chunk_bytes, bool verify, size_t nesting) const;

 private:
  class BatchBuilder;

  std::vector<ColumnSpec> columns_;
  bool whole_payloads_;
  // For features, then for feature lists: the selected keys, and the column of each.
  KeyTable keys_[2];
  std::vector<uint32_t> column_of_[2];
};

}  // namespace xloader
