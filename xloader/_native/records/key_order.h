// Many writers give every record's keys in one order. Checking a guess at the next key is then faster than a look-up.
#pragma once

#include <algorithm>
#include <vector>

#include "records/example.h"

namespace xloader {

class KeyOrder {
 public:
  // Takes the order from one Features message. `place_of(key)` says where that key's entry goes.
  template <typename PlaceOf>
  void learn(Span map, size_t nesting, PlaceOf&& place_of) {
    std::vector<Guess> guesses;
    size_t longest = 0;
    for_each_entry(map, nesting, [&](Span key, Span) {
      if (guesses.size() == kMaxGuesses) return;
      Guess& guess = guesses.emplace_back();
      if (key.size + kAroundKey > sizeof(Words)) return;
      longest = std::max(longest, key.size);
      guess.expect(key, place_of(key));
    });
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
  static constexpr size_t kMaxGuesses = 4096, kMaxWords = 8;
  static constexpr size_t kAroundKey = 5;
  using Words = uint64_t[kMaxWords];
  static_assert(sizeof(Words) < kPadding);

  // A short entry, up to its value's size: 0a, any size under 128, 0a, key size, key, 12. By default it never matches.
  struct Guess {
    size_t value_at = 0, place = 0;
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
      if (at == end || at == missed_until) break;
      missed_until = at = read_entry(at, end, nesting, look_up);
    }
    for_each_entry({at, static_cast<size_t>(end - at)}, nesting, look_up);
  }

  std::vector<Guess> guesses_ = std::vector<Guess>(1);  // The last never matches.
  size_t words_ = 0;
};

}  // namespace xloader
