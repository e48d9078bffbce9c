// Counts a file's records, and notes where some of them start.
#pragma once

#include "records/framing.h"
#include "records/feature_collector.h"

namespace xloader {

class Scanner {
 public:
  // Notes the offset of every `stride`-th record: the smallest power of two that gives at most `max_offsets`.
  explicit Scanner(size_t max_offsets) : Scanner(max_offsets, 0, 1, {}) {}
  // Resumes an earlier scan.
  Scanner(size_t max_offsets, uint64_t rows, uint64_t stride, std::vector<uint64_t> offsets)
      : rows(rows), stride(stride), offsets(std::move(offsets)), max_offsets_(std::max<size_t>(max_offsets, 1)) {}

  // Scans about `bytes`, or up to `stop_row`, the end or a broken frame. Payloads are read only for a `collector`.
  Fault advance(Framer& framer, FeatureCollector* collector, uint64_t bytes, uint64_t stop_row);

  uint64_t rows = 0;
  uint64_t stride = 1;
  std::vector<uint64_t> offsets;
  // The first payload that the collector could not use.
  Fault payload_fault;
  uint64_t payload_fault_row = 0;

 private:
  void count(uint64_t offset);
  Fault collect_group(Framer& framer, FeatureCollector& collector, const Span* payloads, size_t count);

  size_t max_offsets_;
};

}  // namespace xloader
