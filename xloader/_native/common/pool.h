// Memory that is used again and again: reused memory fills ten times faster than fresh pages.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <mutex>
#include <new>
#include <set>
#include <utility>

#ifndef _WIN32
#include <pthread.h>
#include <sys/mman.h>
#endif

namespace xloader {

// TensorFlow adopts an array without a copy only at this alignment.
constexpr size_t kAlignment = 64;

// Cuts blocks from large segments, best fit first, and joins free neighbours. So what blocks of one size leave serves
// any other. malloc would not do: it hands large blocks back to the system at once, and keeps small ones by thread.
class Pool {
 public:
  // Never destroyed: a batch may be released by a framework's thread while the process exits.
  static inline Pool* shared = nullptr;
  static Pool& instance() { return *shared; }

  // One module makes the pool, and the others adopt it.
  static void create() {
    shared = new Pool;
#ifndef _WIN32
    // A child forked while another thread holds the lock would never get it.
    auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
#endif
  }

  // An odd number of cache lines, so that equal columns that lie end to end do not all fall in the same cache sets.
  static size_t block_size(size_t bytes) {
    if (bytes > SIZE_MAX / 2) throw std::bad_alloc();
    size_t lines = std::max<size_t>(1, (bytes + kAlignment - 1) / kAlignment);
    return (lines * kAlignment < kSmallestPooled ? lines : lines | 1) * kAlignment;
  }

  uint8_t* take(size_t size) {
    if (size < kSmallestPooled) return take_small(size);
    std::lock_guard<std::mutex> lock(mutex_);
    auto best = by_size_.lower_bound({size, nullptr});
    if (best == by_size_.end()) {
      release_idle_segments(0);  // They are too small, and would only add to the peak.
      add_segment(size);
      best = by_size_.lower_bound({size, nullptr});
    }
    auto [room, block] = *best;
    remove_gap(block, room);
    if (room > size) add_gap(block + size, room - size);
    return block;
  }

  void give_back(uint8_t* block, size_t size) {
    if (size < kSmallestPooled) return give_back_small(block);
    std::lock_guard<std::mutex> lock(mutex_);
    if (auto after = gaps_.find(block + size); after != gaps_.end()) {
      size += after->second;
      remove_gap(after->first, after->second);
    }
    if (auto next = gaps_.lower_bound(block); next != gaps_.begin()) {
      if (auto [start, room] = *std::prev(next); start + room == block) {
        remove_gap(start, room);
        block = start;
        size += room;
      }
    }
    add_gap(block, size);
    release_idle_segments(kMaxIdle + reserved_);
  }

  // Keeps so many more idle bytes, or fewer.
  void reserve(int64_t bytes) {
    std::lock_guard<std::mutex> lock(mutex_);
    reserved_ += static_cast<size_t>(bytes);
    release_idle_segments(kMaxIdle + reserved_);
  }

 private:
#ifdef XLOADER_NO_POOL  // Sanitizers see only what the allocator hands out and takes back.
  static constexpr size_t kSmallestPooled = SIZE_MAX;
  static uint8_t* take_small(size_t size) { return new (std::align_val_t(kAlignment)) uint8_t[size]; }
  static void give_back_small(uint8_t* block) { ::operator delete[](block, std::align_val_t(kAlignment)); }
#else
  static constexpr size_t kSmallestPooled = 4 << 10;
  // Aligned by hand, since glibc's memalign is several times slower than its malloc. The byte before has the shift.
  static uint8_t* take_small(size_t size) {
    auto* start = static_cast<uint8_t*>(::operator new(size + kAlignment));
    const size_t shift = kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
    start[shift - 1] = static_cast<uint8_t>(shift);
    return start + shift;
  }
  static void give_back_small(uint8_t* block) { ::operator delete(block - block[-1]); }
#endif
  static constexpr size_t kHugePage = 2 << 20;
  static constexpr size_t kSegment = 16 << 20;
  static constexpr size_t kMaxIdle = 256 << 20;
  // Never handed out, so that gaps in adjoining segments do not join.
  static constexpr size_t kFence = kAlignment;

  void add_gap(uint8_t* start, size_t size) {
    gaps_.emplace(start, size);
    by_size_.emplace(size, start);
    idle_bytes_ += size;
  }

  void remove_gap(uint8_t* start, size_t size) {
    gaps_.erase(start);
    by_size_.erase({size, start});
    idle_bytes_ -= size;
  }

  void add_segment(size_t least) {
    size_t size = std::max(kSegment, (least + kFence + kHugePage - 1) / kHugePage * kHugePage);
    uint8_t* start = map(size);
    segments_.emplace(start, size);
    add_gap(start, size - kFence);
  }

  void release_idle_segments(size_t most_idle) {
    for (auto gap = by_size_.end(); idle_bytes_ > most_idle && gap != by_size_.begin();) {
      auto [room, start] = *std::prev(gap);
      if (room + kFence < kSegment) return;
      auto segment = segments_.find(start);
      if (segment == segments_.end() || segment->second != room + kFence) {
        --gap;
        continue;
      }
      remove_gap(start, room);
      segments_.erase(segment);
      unmap(start, room + kFence);
    }
  }

#ifdef _WIN32
  static uint8_t* map(size_t size) { return static_cast<uint8_t*>(::operator new(size, std::align_val_t(kAlignment))); }
  static void unmap(uint8_t* start, size_t) { ::operator delete(start, std::align_val_t(kAlignment)); }
#else
  static uint8_t* map(size_t size) {
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE  // With small pages, nearly every shuffled row misses the TLB.
    madvise(start, size, MADV_HUGEPAGE);
#endif
    return static_cast<uint8_t*>(start);
  }
  static void unmap(uint8_t* start, size_t size) { munmap(start, size); }
#endif

  std::mutex mutex_;
  std::map<uint8_t*, size_t> segments_, gaps_;
  std::set<std::pair<size_t, uint8_t*>> by_size_;
  size_t idle_bytes_ = 0, reserved_ = 0;
};

}  // namespace xloader
