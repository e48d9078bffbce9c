// Learns which features a file's records have, and of what kind and length.
#pragma once

#include <algorithm>

#include "records/example.h"
#include "records/key_table.h"

namespace xloader {

// The kinds and counts of the values in one or more Features.
struct ValueStats {
  uint32_t kinds = 0;        // A bit for each kind that came with values.
  uint32_t empty_kinds = 0;  // And for each that came without.
  uint32_t min_count = UINT32_MAX, max_count = 0;

  void add(Kind kind, size_t count) {
    (count ? kinds : empty_kinds) |= 1u << kind;
    min_count = std::min(min_count, static_cast<uint32_t>(count));
    max_count = std::max(max_count, static_cast<uint32_t>(count));
  }
  void add(const ValueStats& other) {
    kinds |= other.kinds;
    empty_kinds |= other.empty_kinds;
    min_count = std::min(min_count, other.min_count);
    max_count = std::max(max_count, other.max_count);
  }
};

class FeatureCollector {
 public:
  struct FeatureStats {
    ValueStats values;
    uint64_t records = 0;
    // The record in hand counts only once all of it proves sound, and only with the last entry of each key.
    ValueStats pending;
    uint64_t pending_in = 0;
  };

  // The keys that were met, of features or of feature lists.
  struct Map {
    KeyTable keys;
    std::vector<FeatureStats> stats;
    std::vector<uint32_t> pending;
  };

  FeatureCollector(size_t feature_limit, size_t nesting)
      : feature_limit_(feature_limit), nesting_(nesting), feature_(nesting) {}

  // Throws a Fault, and learns nothing, if the payload is no Example.
  void add(Span payload);

  Map maps[2];
  uint64_t examples = 0;
  uint64_t non_examples = 0;  // Payloads with fields, but with none that an Example has.

 private:
  template <bool is_sequence>
  void add_map(Span entries);
  ValueStats stats_of_feature(Span entry);
  ValueStats stats_of_steps(Span entry);
  uint32_t add_key(Map& map, Span key);

  size_t feature_limit_, nesting_;
  Feature feature_;
  uint64_t attempts_ = 0;
};

}  // namespace xloader
