// Keeps malloc from returning a bundle's memory to the system each time.
#pragma once

#include <cstdlib>

namespace xloader {

// glibc returns freed memory, and faults it in again, until it has seen a larger block freed. Large values, and the
// indices of many rows, would pay that for every page. This shows it one, as any large temporary array would.
inline void expect_large_frees() {
  [[maybe_unused]] static const bool done = [] {
    void* volatile block = std::malloc(24 << 20);
    std::free(block);
    return true;
  }();
}

}  // namespace xloader
