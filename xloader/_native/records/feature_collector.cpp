#include "records/feature_collector.h"

namespace xloader {

void FeatureCollector::add(Span payload) {
  ++attempts_;
  for (Map& map : maps) map.pending.clear();
  bool is_other_message = payload.size > 0;
  for (Fields fields(payload, nesting_); fields.next();) {
    if (fields.tag == tag_of(1)) add_map<false>(fields.value);
    if (fields.tag == tag_of(2)) add_map<true>(fields.value);
    is_other_message &= fields.tag != tag_of(1) && fields.tag != tag_of(2);
  }
  for (Map& map : maps) {
    for (uint32_t id : map.pending) {
      FeatureStats& feature = map.stats[id];
      feature.values.add(feature.pending);
      ++feature.records;
    }
  }
  ++examples;
  non_examples += is_other_message;
}

template <bool is_sequence>
void FeatureCollector::add_map(Span entries) {
  Map& map = maps[is_sequence];
  for_each_entry(entries, nesting_, [&](Span key, Span entry) {
    ValueStats values = is_sequence ? stats_of_steps(entry) : stats_of_feature(entry);
    uint32_t id = map.keys.finder()(key);
    if (id == KeyTable::kUnknown) id = add_key(map, key);
    FeatureStats& feature = map.stats[id];
    if (feature.pending_in != attempts_) map.pending.push_back(id);
    feature.pending_in = attempts_;
    feature.pending = values;
  });
}

XLOADER_INLINE ValueStats FeatureCollector::stats_of_feature(Span entry) {
  uint64_t word;
  if (is_one_varint(entry, word)) return {1u << kInts, 0, 1, 1};
  if (is_one_float(entry)) return {1u << kFloats, 0, 1, 1};
  ValueStats values;
  feature_.read_entry(entry);
  values.add(feature_.kind(), feature_.count());
  return values;
}

ValueStats FeatureCollector::stats_of_steps(Span entry) {
  ValueStats values;
  feature_.for_each_step(entry, [&] { values.add(feature_.kind(), feature_.count()); });
  return values;
}

uint32_t FeatureCollector::add_key(Map& map, Span key) {
  if (maps[0].keys.size() + maps[1].keys.size() >= feature_limit_) throw Fault{"too_many_features"};
  map.stats.emplace_back();
  return map.keys.add(std::string(reinterpret_cast<const char*>(key.data), key.size));
}

}  // namespace xloader
