// Reads part of a local file that must be as it was when it was listed.
#pragma once

#include <cstdint>
#include <string>

#ifndef _WIN32
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace xloader {

struct FilePart {
  std::string path;
  int64_t file_size;
  std::string version;  // The modification time in nanoseconds.
  int64_t start, stop;

  // False if the file cannot be read, or has changed.
  bool read(void* into) const;
};

#ifdef _WIN32
inline bool FilePart::read(void*) const { return false; }
#else
inline bool FilePart::read(void* into) const {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A pipe may have taken its place.
  if (descriptor < 0) return false;
  struct stat status;
  // Looked at after the read, so that a write during it shows too.
  const bool is_read = pread(descriptor, into, stop - start, start) == stop - start && !fstat(descriptor, &status);
  close(descriptor);
  if (!is_read) return false;
#ifdef __APPLE__
  const timespec modified = status.st_mtimespec;
#else
  const timespec modified = status.st_mtim;
#endif
  const uint64_t nanoseconds = static_cast<uint64_t>(modified.tv_sec) * 1'000'000'000 + modified.tv_nsec;
  return status.st_size == file_size && std::to_string(nanoseconds) == version;
}
#endif

}  // namespace xloader
