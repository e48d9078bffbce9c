#include "records/walk.h"

#include <string_view>

namespace xloader {

void Walk::count(uint64_t offset) {
  if (rows++ & (stride - 1)) return;
  marks.push_back(offset);
  if (marks.size() <= most_marks_) return;
  for (size_t i = 0; i < marks.size(); i += 2) marks[i / 2] = marks[i];
  marks.resize((marks.size() + 1) / 2);
  stride *= 2;
}

Fault Walk::advance(Framer& framer, Survey* survey, uint64_t bytes, uint64_t stop_row) {
  const uint64_t start = framer.input().offset();
  Span payloads[kLargestGroup];
  Fault fault;
  while (!fault.reason && rows < stop_row && framer.input().offset() - start < bytes && !framer.at_end()) {
    auto most = static_cast<size_t>(std::min<uint64_t>(kLargestGroup, stop_row - rows));
    if (size_t found = survey ? framer.peek(payloads, most) : 0) {
      fault = survey_group(framer, *survey, payloads, found);
    } else {
      fault = framer.pass();
      count(fault.offset);
    }
  }
  return fault;
}

Fault Walk::survey_group(Framer& framer, Survey& survey, const Span* payloads, size_t found) {
  size_t intact = count_intact(payloads, found);
  size_t taken = std::min(intact + 1, found);
  for (size_t i = 0; i < taken; ++i) {
    Fault fault;
    try {
      if (i < intact) survey.add(payloads[i]);
    } catch (const Fault& thrown) {
      fault = thrown;
    }
    if (i == intact) fault.reason = "bad_checksum";
    fault.offset = framer.offset_of(payloads[i]);
    if (fault.reason && !flaw.reason) {
      flaw = fault;
      flaw_row = rows;
    }
    count(fault.offset);
    // No allowance of errors covers this one: the schema would lack features in silence.
    if (fault.reason && std::string_view(fault.reason) == "too_many_features") return fault;
  }
  framer.consume(payloads, taken);
  return {};
}

}  // namespace xloader
