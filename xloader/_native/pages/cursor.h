// Steps through stored bytes, and gives up at anything unexpected.
#pragma once

#include <stdexcept>

#include "common/cursor.h"

namespace xloader {

// The chunk is damaged, or uses something that is not decoded here. Either way Arrow then reads it, and has the say.
struct Declined : std::runtime_error {
  Declined() : std::runtime_error("its bytes make no sense") {}
};

XLOADER_INLINE void require(bool condition) {
  if (!condition) throw Declined();
}

using Cursor = BasicCursor<Declined>;

}  // namespace xloader
