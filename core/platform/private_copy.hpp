// The system's part of an Image that is a copy on the disk.
#pragma once

#include "platform/file.hpp"

namespace backplane::core {

/// Makes the directories too. The result keeps others from changing the file, as far as the system
/// can. Throws BP_FAILED or a Shortage.
File write_private_copy(const std::string& path, const File& source);

std::uint32_t this_process_id();
bool process_exists(std::uint32_t id);

}  // namespace backplane::core
