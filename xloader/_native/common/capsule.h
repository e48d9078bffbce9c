// What the modules hand to Python and to one another.
#pragma once

#include <nanobind/nanobind.h>

#include "common/arrow.h"

namespace xloader {

inline void delete_exported(void* address) noexcept {
  auto* unclaimed = static_cast<ArrowArray*>(address);
  if (unclaimed->release) unclaimed->release(unclaimed);
  delete unclaimed;
}

using ExportedBatch = std::unique_ptr<ArrowArray, decltype(&delete_exported)>;

// The part of `to_capsule` that needs no GIL.
inline ExportedBatch exported(Column&& batch) {
  ExportedBatch array(new ArrowArray{}, delete_exported);
  export_column(std::move(batch), array.get());
  return array;
}

// Wraps a record batch for `xloader.columns.buffers.import_batch`.
inline nanobind::capsule to_capsule(ExportedBatch batch) { return {batch.release(), "arrow_array", delete_exported}; }
inline nanobind::capsule to_capsule(Column&& batch) { return to_capsule(exported(std::move(batch))); }

// Call it before the first Buffer. With one pool, what a reader frees serves a window or a batch.
inline void adopt_pool() {
  // The package imports that module first.
  nanobind::capsule pool = nanobind::borrow(PyImport_GetModuleDict())["xloader._native.rows"].attr("pool");
  Pool::shared = static_cast<Pool*>(pool.data());
}

}  // namespace xloader
