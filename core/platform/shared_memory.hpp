#pragma once

#include <cstddef>

#include "platform/descriptor.hpp"

namespace backplane::core {

/// Zeroed memory that another process can map too. It has no name in the file system, and the
/// other process cannot change its size.
class SharedMemory {
 public:
  /// Throws BP_OUT_OF_MEMORY. Pages are taken only when they are touched.
  explicit SharedMemory(std::size_t bytes);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

  /// What the other process maps. It can be taken once; the memory stays.
  Descriptor take_descriptor() { return std::move(descriptor_); }

  /// For the other process. Throws BP_OUT_OF_MEMORY.
  static std::byte* map(const Descriptor& descriptor, std::size_t bytes);
  static void unmap(void* data, std::size_t bytes);

 private:
  Descriptor descriptor_;
  std::byte* data_;
  std::size_t size_;
};

}  // namespace backplane::core
