// Stores the narrow columns of a batch row by row. A shuffled row then costs a few cache misses, not one a column.
#pragma once

#include <cstring>
#include <utility>
#include <vector>

#include "rows/gather.h"
#include "rows/streaming.h"

namespace xloader {

// Where each packed column lies in a row. A packed batch has those rows as a second buffer of its own, and only a
// validity bitmap in each packed column.
class Packing {
 public:
  static bool packs(const Layout& column) {
    int64_t width = column.width;
    return column.kind == Layout::kFixed && (width == 1 || width == 2 || width == 4 || width == 8);
  }

  explicit Packing(const Layout& batch) {
    for (size_t index = 0; index < batch.children.size(); ++index) {
      if (!packs(batch.children[index])) continue;
      slots_.push_back({index, stride_, batch.children[index].width});
      stride_ += batch.children[index].width;
    }
  }

  Buffer pack(const std::vector<const ArrowArray*>& batches, const std::vector<Stretch>& stretches,
              int64_t total) const {
    Buffer rows(total * stride_), tile(kPackTile * stride_);
    Streamer streamer;
    int64_t written = 0, in_tile = 0;
    for (const Stretch& stretch : stretches) {
      for (int64_t done = 0; done < stretch.length;) {
        int64_t count = std::min(kPackTile - in_tile, stretch.length - done);
        turn(*batches[stretch.source], stretch.start + done, count, tile.data() + in_tile * stride_);
        done += count;
        in_tile += count;
        if (in_tile == kPackTile || written + in_tile == total) {
          streamer.copy(rows.data() + written * stride_, tile.data(), in_tile * stride_);
          written += std::exchange(in_tile, 0);
        }
      }
    }
    return rows;
  }

  // Adds the values buffer to each packed column of `out`.
  void unpack(const std::vector<const ArrowArray*>& batches, const std::vector<Pick>& picks, Column& out) const {
    int64_t total = static_cast<int64_t>(picks.size());
    for (const Slot& slot : slots_) out.children[slot.column].buffers.emplace_back(total * slot.width);
    std::vector<const uint8_t*> rows(picks.size());
    for (size_t i = 0; i < picks.size(); ++i) {
      rows[i] = static_cast<const uint8_t*>(batches[picks[i].source]->buffers[1]) + picks[i].start * stride_;
    }
    Streamer streamer;
    for (int64_t first = 0; first < total; first += kTile) {
      int64_t count = std::min(kTile, total - first);
      int64_t ahead = first + count, last_ahead = std::min(total, ahead + kTile);
      int64_t ahead_for_each_slot = kTile / static_cast<int64_t>(slots_.size()) + 1;
      for (const Slot& slot : slots_) {
        // The next tile is asked for a little at a time, so that it arrives while this one is copied.
        for (int64_t stop = std::min(last_ahead, ahead + ahead_for_each_slot); ahead < stop; ++ahead) {
          for (int64_t byte = 0; byte < stride_; byte += kCacheLine) prefetch(rows[ahead] + byte);
          prefetch(rows[ahead] + stride_ - 1);
        }
        uint8_t* values = out.children[slot.column].buffers[1].data() + first * slot.width;
        with_width(slot.width, [=, &streamer, tile = rows.data() + first, place = slot.place](auto width) {
          uint8_t run[kTile * 8];
          for (int64_t i = 0; i < count; ++i) std::memcpy(run + i * width, tile[i] + place, width);
          streamer.copy(values, run, count * width);
        });
      }
    }
  }

 private:
  struct Slot {
    size_t column;
    int64_t place;
    int64_t width;
  };

  void turn(const ArrowArray& batch, int64_t first, int64_t count, uint8_t* rows) const {
    for (const Slot& slot : slots_) {
      const ArrowArray& column = *batch.children[slot.column];
      int64_t start = batch.offset + column.offset + first;
      const uint8_t* in = static_cast<const uint8_t*>(column.buffers[1]) + start * slot.width;
      for (int64_t byte = 0; byte < count * slot.width; byte += kCacheLine) prefetch(in + count * slot.width + byte);
      with_width(slot.width, [=, out = rows + slot.place, stride = stride_](auto width) {
        for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * stride, in + i * width, width);
      });
    }
  }

  // Rows turned at a time. Unpacking takes more, since it writes to one place for each column and needs longer runs.
  static constexpr int64_t kPackTile = 32;
  static constexpr int64_t kTile = 64;
  static constexpr int64_t kCacheLine = 64;

  std::vector<Slot> slots_;
  int64_t stride_ = 0;
};

}  // namespace xloader
