// Counts a file's records, and notes where some of them start.
#pragma once

#include "records/framing.h"
#include "records/survey.h"

namespace xloader {

class Walk {
 public:
  // Notes the offset of every `stride`-th record: the smallest power of two that gives at most `most_marks`.
  explicit Walk(size_t most_marks) : Walk(most_marks, 0, 1, {}) {}
  // Takes up an earlier walk.
  Walk(size_t most_marks, uint64_t rows, uint64_t stride, std::vector<uint64_t> marks)
      : rows(rows), stride(stride), marks(std::move(marks)), most_marks_(std::max<size_t>(most_marks, 1)) {}

  // Goes on for about `bytes`, or until `stop_row`, the end or a broken frame. Payloads are read only for a `survey`.
  Fault advance(Framer& framer, Survey* survey, uint64_t bytes, uint64_t stop_row);

  uint64_t rows = 0;
  uint64_t stride = 1;
  std::vector<uint64_t> marks;
  // The first payload that the survey could not use.
  Fault flaw;
  uint64_t flaw_row = 0;

 private:
  void count(uint64_t offset);
  Fault survey_group(Framer& framer, Survey& survey, const Span* payloads, size_t count);

  size_t most_marks_;
};

}  // namespace xloader
