// Numbers the names of features. Writers put a record's features in any order, so each one is looked up.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "records/wire.h"

namespace xloader {

class KeyTable {
 public:
  static constexpr uint32_t kUnknown = UINT32_MAX;

  // A copy of the few words that a search needs, which a loop can keep in registers.
  class Finder {
   public:
    XLOADER_INLINE uint32_t operator()(Span key) const {
      uint64_t head = head_of(key);
      for (size_t at = home(key, head);; at = (at + 1) & mask_) {
        const Slot& slot = slots_[at];
        if (slot.head == head && slot.size == key.size && (key.size <= 8 || same_tail(slot.id, key))) return slot.id;
        if (slot.id == kUnknown) return kUnknown;
      }
    }

   private:
    friend class KeyTable;
    struct Slot {
      uint64_t head = 0;
      uint32_t size = 0;
      uint32_t id = kUnknown;
    };

    static XLOADER_INLINE uint64_t head_of(Span key) {
      static constexpr uint64_t kMasks[] = {
          0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff, ~uint64_t{0}};
      return load<uint64_t>(key.data) & kMasks[key.size < 8 ? key.size : 8];
    }

    XLOADER_INLINE size_t home(Span key, uint64_t head) const {
      uint64_t hash = head * multiplier_;
      if (key.size > 8) {
        for (size_t i = 8; i + 8 < key.size; i += 8) hash = mix(hash, key.data + i);
        hash = mix(hash, key.end() - 8);
      }
      return static_cast<size_t>(hash >> shift_);
    }

    XLOADER_INLINE uint64_t mix(uint64_t hash, const uint8_t* word) const {
      return (hash ^ hash >> 32 ^ load<uint64_t>(word)) * multiplier_;
    }

    XLOADER_INLINE bool same_tail(uint32_t id, Span key) const {
      const auto* known = reinterpret_cast<const uint8_t*>(names_[id].data());
      uint64_t difference = load<uint64_t>(known + key.size - 8) ^ load<uint64_t>(key.end() - 8);
      for (size_t i = 8; i + 8 < key.size; i += 8) {
        difference |= load<uint64_t>(known + i) ^ load<uint64_t>(key.data + i);
      }
      return difference == 0;
    }

    const Slot* slots_ = nullptr;
    const std::string* names_ = nullptr;
    uint64_t multiplier_ = 0;
    size_t mask_ = 0;
    unsigned shift_ = 0;
  };

  KeyTable() { rebuild(8); }
  KeyTable(const KeyTable&) = delete;

  const Finder& finder() const { return finder_; }
  size_t size() const { return names_.size(); }
  std::string name(uint32_t id) const { return names_[id].substr(0, names_[id].size() - 8); }

  // `name` must be new. Ids count up from 0.
  uint32_t add(std::string name) {
    auto id = static_cast<uint32_t>(names_.size());
    names_.push_back(name.append(8, '\0'));
    finder_.names_ = names_.data();
    if (names_.size() * 8 > slots_.size()) {
      rebuild(65 - finder_.shift_);
    } else {
      insert(id);
    }
    return id;
  }

  // Looks for a multiplier that gives each key its first choice of slot. For a table that is done growing.
  void remove_collisions() {
    for (int attempt = 0; attempt < 32 && displaced_ && size() < 256; ++attempt) rebuild(64 - finder_.shift_);
  }

 private:
  void rebuild(unsigned bits) {
    slots_.assign(size_t{1} << bits, {});
    seed_ = (seed_ ^ seed_ >> 29) * 0x9e3779b97f4a7c15 + 1;
    finder_.slots_ = slots_.data();
    finder_.multiplier_ = seed_ | 1;
    finder_.mask_ = slots_.size() - 1;
    finder_.shift_ = 64 - bits;
    displaced_ = false;
    for (uint32_t id = 0; id < names_.size(); ++id) insert(id);
  }

  void insert(uint32_t id) {
    Span key{reinterpret_cast<const uint8_t*>(names_[id].data()), names_[id].size() - 8};
    uint64_t head = Finder::head_of(key);
    size_t at = finder_.home(key, head);
    for (; slots_[at].id != kUnknown; at = (at + 1) & finder_.mask_) displaced_ = true;
    slots_[at] = {head, static_cast<uint32_t>(key.size), id};
  }

  std::vector<std::string> names_;  // Each with 8 bytes of padding.
  std::vector<Finder::Slot> slots_;
  Finder finder_;
  bool displaced_ = false;
  // Not a constant, so that no file can be made of keys that all collide. Only speed depends on it.
  uint64_t seed_ = static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
};

}  // namespace xloader
