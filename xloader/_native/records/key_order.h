// Many writers give every record's keys in one order. Checking a guess at the next key is then faster than a look-up.
#pragma once

#include <algorithm>
#include <vector>

#include "common/vectorized.h"
#include "records/example.h"

namespace xloader {

class KeyOrder {
 public:
  // Takes the order from one Features message. `place_of(key)` says where that key's entry goes, or is `unwanted`.
  template <typename PlaceOf>
  void learn(Span map, size_t nesting, PlaceOf&& place_of, size_t unwanted) {
    std::vector<Guess> guesses;
    size_t longest = 0;
    FloatRun run;
    auto end_run = [&] {
      if (run.entries >= kMinRunEntries) {
        guesses.emplace(guesses.end() - run.entries)->run = runs_.size();
        runs_.push_back(std::move(run));
      }
      run = {};
    };
    for_each_entry(map, nesting, [&](Span key, Span entry) {
      if (guesses.size() >= kMaxGuesses) return;
      const bool fits = key.size + kAroundKey <= sizeof(Words), is_float = fits && is_one_float(entry);
      if (!is_float) end_run();
      Guess& guess = guesses.emplace_back();
      if (!fits) return;
      longest = std::max(longest, key.size);
      guess.expect(key, place_of(key));
      if (is_float) run.add(key, entry, guess.place, guess.place != unwanted);
    });
    end_run();
    words_ = (longest + kAroundKey + 7) / 8;
    guesses.emplace_back();
    guesses_ = std::move(guesses);
  }

  // Sets `places[place_of(key)]` to each entry of `map`.
  template <typename PlaceOf>
  void locate(Span map, size_t nesting, Span* places, PlaceOf&& place_of) const {
    if (words_ <= 2) return locate_by<2>(map, nesting, places, place_of);
    if (words_ <= 4) return locate_by<4>(map, nesting, places, place_of);
    locate_by<kMaxWords>(map, nesting, places, place_of);
  }

 private:
  static constexpr size_t kMaxGuesses = 1 << 16, kMaxWords = 8, kMinRunEntries = 8, kNoRun = SIZE_MAX;
  static constexpr size_t kAroundKey = 5;
  using Words = uint64_t[kMaxWords];
  static_assert(sizeof(Words) < kPadding);

  // A short entry, up to its value's size: 0a, any size under 128, 0a, key size, key, 12. By default it never matches.
  struct Guess {
    size_t value_at = 0, place = 0;
    size_t run = kNoRun;  // If it stands for one, whose entries' own guesses follow.
    struct {
      uint64_t mask, bits;
    } words[kMaxWords] = {{0, 1}};

    void expect(Span key, size_t key_place) {
      uint8_t bits[sizeof(Words)] = {0x0a, 0, 0x0a, static_cast<uint8_t>(key.size)}, mask[sizeof(Words)] = {};
      std::memcpy(bits + 4, key.data, key.size);
      value_at = 4 + key.size;
      bits[value_at] = 0x12;
      std::memset(mask, 0xff, key.size + kAroundKey);
      mask[1] = 0x80;
      for (size_t i = 0; i < kMaxWords; ++i) words[i] = {load<uint64_t>(mask + 8 * i), load<uint64_t>(bits + 8 * i)};
      place = key_place;
    }
  };

  // Entries of one float each, one after another. Only the numbers differ between records, so one comparison does.
  struct FloatRun {
    static constexpr size_t kEntryBytes = kShortListHeader + sizeof(float);

    size_t entries = 0;
    std::vector<uint8_t> bits, mask;
    std::vector<std::pair<size_t, size_t>> wanted;  // A place, and where its entry lies in the run.

    void add(Span key, Span entry, size_t place, bool is_wanted) {
      const auto key_size = static_cast<uint8_t>(key.size);
      bits.insert(bits.end(), {0x0a, static_cast<uint8_t>(2 + key_size + kEntryBytes), 0x0a, key_size});
      bits.insert(bits.end(), key.data, key.end());
      if (is_wanted) wanted.emplace_back(place, bits.size());
      bits.insert(bits.end(), entry.data, entry.data + kShortListHeader);
      mask.resize(bits.size(), 0xff);
      bits.resize(bits.size() + sizeof(float)), mask.resize(bits.size());
      ++entries;
    }

    bool take(const uint8_t*& at, const uint8_t* end, Span* places) const {
      if (static_cast<size_t>(end - at) < bits.size()) return false;
      const bool differs = vectorized([at, size = bits.size(), mask = mask.data(), bits = bits.data()] {
        uint8_t found = 0;
        for (size_t i = 0; i < size; ++i) found |= (at[i] & mask[i]) ^ bits[i];
        return found;
      });
      if (differs) return false;
      for (auto [place, offset] : wanted) places[place] = {at + offset, kEntryBytes};
      at += bits.size();
      return true;
    }
  };

  // Takes entries for as long as the guesses hold. The last one taken may overrun `end`.
  template <size_t kWords>
  static XLOADER_INLINE void follow(const uint8_t*& at, const uint8_t* end, const Guess*& guess, Span* places) {
    for (; at < end; ++guess) {
      for (size_t i = 0; i < kWords; ++i) {
        if ((load<uint64_t>(at + 8 * i) & guess->words[i].mask) != guess->words[i].bits) return;
      }
      size_t size = at[1], value_size = at[guess->value_at + 1];
      if (value_size + guess->value_at != size) return;
      places[guess->place] = {at + guess->value_at, value_size + 2};
      at += size + 2;
    }
  }

  template <size_t kWords, typename PlaceOf>
  void locate_by(Span map, size_t nesting, Span* places, PlaceOf& place_of) const {
    const uint8_t *at = map.data, *end = map.end();
    const Guess* guess = guesses_.data();
    auto look_up = [&](Span key, Span entry) { places[place_of(key)] = entry; };
    // A long value or key costs one miss. A second miss in a row means another order.
    for (const uint8_t* missed_until = nullptr;; guess += guess != &guesses_.back()) {
      follow<kWords>(at, end, guess, places);
      if (at > end) malformed();
      if (at < end && guess->run != kNoRun) {
        if (runs_[guess->run].take(at, end, places)) guess += runs_[guess->run].entries;
        continue;
      }
      if (at == end || at == missed_until) break;
      missed_until = at = read_entry(at, end, nesting, look_up);
    }
    for_each_entry({at, static_cast<size_t>(end - at)}, nesting, look_up);
  }

  std::vector<Guess> guesses_ = std::vector<Guess>(1);  // The last never matches.
  std::vector<FloatRun> runs_;
  size_t words_ = 0;
};

}  // namespace xloader
