// What the modules hand to Python and to one another.
#pragma once

#include <nanobind/nanobind.h>

#include "common/arrow.h"

namespace xloader {

// Wraps a record batch for `xloader.columns.buffers.import_batch`.
inline nanobind::capsule to_capsule(Column&& batch) {
  auto array = std::make_unique<ArrowArray>();
  export_column(std::move(batch), array.get());
  return nanobind::capsule(array.release(), "arrow_array", [](void* address) noexcept {
    auto* unclaimed = static_cast<ArrowArray*>(address);
    if (unclaimed->release) unclaimed->release(unclaimed);
    delete unclaimed;
  });
}

// Call it before the first Buffer. With one pool, what a reader frees serves a window or a batch.
inline void adopt_pool() {
  // The package imports that module first.
  nanobind::capsule pool = nanobind::borrow(PyImport_GetModuleDict())["xloader._native.rows"].attr("pool");
  Pool::shared = static_cast<Pool*>(pool.data());
}

}  // namespace xloader
