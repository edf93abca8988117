// Small files that only this user can have written. Their loss must do no harm, so a failure is no
// error, and a write is not made to last.
#pragma once

#include "platform/file.hpp"

namespace backplane::core {

/// Whether the file belongs to this user and, as far as the system tells, no other may write to it.
bool is_private(const File& file);

/// Replaces any file of that name, and makes the directories, though not in another user's. A
/// reader may see a part of the text.
void write_private_file(const std::string& path, std::string_view text);
void remove_private_file(const std::string& path) noexcept;

}  // namespace backplane::core
