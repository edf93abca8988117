#include "platform/formats/window.hpp"

#include <backplane/abi/note.h>

#include <algorithm>

namespace backplane::core {

void FileWindow::require_format(const char* format,
                                std::initializer_list<std::string_view> magics) {
  if (size() == 0) reject(Cause::truncated, "an empty file");
  const auto starts_with = [&](std::string_view magic) {
    return magic.starts_with(bytes(0, std::min<std::uint64_t>(magic.size(), size()), ""));
  };
  if (std::ranges::none_of(magics, starts_with)) {
    reject(Cause::not_a_library, size(), " bytes that are not ", format,
           ", such as text or a library for another operating system");
  }
  if (size() > max_library_file_size) reject(Cause::too_large, "a file of ", size(), " bytes");
}

void FileWindow::require_inside(std::uint64_t offset, std::uint64_t count, const char* what) const {
  if (offset > max_library_file_size || count > max_library_file_size) {
    reject(Cause::damaged, "headers that put ", what, " of ", count, " bytes at offset ", offset,
           ", in a file of ", size(), " bytes");
  }
  if (offset + count > size()) {
    reject(Cause::truncated, "a truncated file: it has ", size(), " bytes, but ", what,
           " ends at byte ", offset + count);
  }
}

std::string_view FileWindow::bytes(std::uint64_t offset, std::uint64_t count, const char* what) {
  constexpr std::uint64_t page = 4096;
  require_inside(offset, count, what);
  if (offset < start_ || offset + count > start_ + window_.size()) {
    start_ = offset / page * page;
    window_ = source_.read(start_, std::max(offset + count - start_, page));
    if (offset + count > start_ + window_.size()) {
      reject(Cause::truncated, "a file that was truncated while it was being read");
    }
  }
  return std::string_view(window_).substr(offset - start_, count);
}

std::string FileWindow::string_at(std::uint64_t offset) {
  constexpr std::uint64_t max_length = 64U << 10U;
  constexpr std::uint64_t max_total = 16U << 20U;
  require_inside(offset, 1, "a name");
  for (std::uint64_t count = 64; count <= max_length; count *= 4) {
    const std::string_view text = bytes(offset, std::min(count, size() - offset), "a name");
    const std::size_t end = text.find('\0');
    if (end == std::string_view::npos) continue;
    if ((string_bytes_ += end + 1) > max_total) reject(Cause::too_large, "over 16 MiB of names");
    return std::string(text.substr(0, end));
  }
  reject(Cause::damaged, "a name that has no end");
}

void FileWindow::read_notes(std::uint64_t offset, std::uint64_t count, std::uint64_t alignment,
                            std::vector<LibraryFile::Note>& notes) {
  constexpr std::uint64_t max_notes_size = 4U << 20U;
  struct Head {
    std::uint32_t owner_size, text_size, type;
  };
  note_bytes_ += count;
  if (note_bytes_ > max_notes_size) reject(Cause::too_large, note_bytes_, " bytes of notes");
  const auto aligned = [&](std::uint64_t at) { return (at + alignment - 1) & ~(alignment - 1); };
  for (std::uint64_t at = 0; at + sizeof(Head) <= count;) {
    const auto note = get<Head>(offset + at, "a note");
    if (note.owner_size == 0) {
      at += alignment;
      continue;
    }
    const std::uint64_t owner = at + sizeof note;
    const std::uint64_t payload = aligned(owner + note.owner_size);
    if (payload + note.text_size > count) {
      reject(Cause::damaged, "a note that overruns its segment of ", count, " bytes");
    }
    if (bytes(offset + owner, note.owner_size, "a note") ==
        std::string_view(BP_NOTE_OWNER, sizeof BP_NOTE_OWNER)) {
      const std::string_view text = bytes(offset + payload, note.text_size, "a note");
      notes.push_back({note.type, std::string(text.substr(0, text.find('\0')))});
    }
    at = aligned(payload + note.text_size);
  }
}

}  // namespace backplane::core
