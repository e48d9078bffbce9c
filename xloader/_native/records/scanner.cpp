#include "records/scanner.h"

#include <string_view>

namespace xloader {

void Scanner::count(uint64_t offset) {
  if (rows++ & (stride - 1)) return;
  offsets.push_back(offset);
  if (offsets.size() <= max_offsets_) return;
  for (size_t i = 0; i < offsets.size(); i += 2) offsets[i / 2] = offsets[i];
  offsets.resize((offsets.size() + 1) / 2);
  stride *= 2;
}

Fault Scanner::advance(Framer& framer, FeatureCollector* collector, uint64_t bytes, uint64_t stop_row) {
  const uint64_t start = framer.input().offset();
  Span payloads[kMaxGroupRows];
  Fault fault;
  while (!fault.reason && rows < stop_row && framer.input().offset() - start < bytes && !framer.at_end()) {
    auto max_count = static_cast<size_t>(std::min<uint64_t>(kMaxGroupRows, stop_row - rows));
    if (size_t found = collector ? framer.peek(payloads, max_count) : 0) {
      fault = collect_group(framer, *collector, payloads, found);
    } else {
      fault = framer.skip_record();
      count(fault.offset);
    }
  }
  return fault;
}

Fault Scanner::collect_group(Framer& framer, FeatureCollector& collector, const Span* payloads, size_t found) {
  size_t intact = count_intact(payloads, found);
  size_t taken = std::min(intact + 1, found);
  for (size_t i = 0; i < taken; ++i) {
    Fault fault;
    try {
      if (i < intact) collector.add(payloads[i]);
    } catch (const Fault& thrown) {
      fault = thrown;
    }
    if (i == intact) fault.reason = "bad_checksum";
    fault.offset = framer.offset_of(payloads[i]);
    if (fault.reason && !payload_fault.reason) {
      payload_fault = fault;
      payload_fault_row = rows;
    }
    count(fault.offset);
    // No allowance of errors covers this one: the schema would lack features in silence.
    if (fault.reason && std::string_view(fault.reason) == "too_many_features") return fault;
  }
  framer.consume(payloads, taken);
  return {};
}

}  // namespace xloader
