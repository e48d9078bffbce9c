// How the native decoders give up: at anything unexpected they decline, and pyarrow takes over.
#pragma once

#include <stdexcept>

#include "common/cursor.h"

namespace xloader {

// The column chunk is damaged, or uses something that is not decoded here.
struct Declined : std::runtime_error {
  Declined() : std::runtime_error("its bytes make no sense") {}
};

XLOADER_INLINE void require(bool condition) {
  if (!condition) throw Declined();
}

using Cursor = BasicCursor<Declined>;

}  // namespace xloader
