#include "platform/formats/mach_o.hpp"

#include "platform/formats/window.hpp"

namespace backplane::core {
namespace {

class MachOReader : FileWindow {
 public:
  using FileWindow::FileWindow;

  LibraryFile read(std::string_view wanted) {
    require_format("Mach-O", {thin_64, thin_32, universal_32, universal_64});
    part_ = {0, size()};
    const std::string magic(bytes(0, 4, "the Mach-O header"));
    if (magic == universal_32 || magic == universal_64) choose_part(magic == universal_64, wanted);

    const Header header = read_header();
    file_.architecture = name_of_cpu(header.cpu);
    std::uint64_t at = part_.offset + sizeof header;
    const std::uint64_t end = at + header.commands_size;
    for (std::uint32_t i = 0; i < header.command_count; ++i) {
      const auto command = get<Command>(at, "a load command");
      if (command.size < sizeof command || at + command.size > end) {
        reject(Cause::damaged, "a load command of ", command.size, " bytes");
      }
      read_command(command, at);
      at += command.size;
    }
    return std::move(file_);
  }

 private:
  static constexpr std::string_view thin_64 = "\xCF\xFA\xED\xFE", thin_32 = "\xCE\xFA\xED\xFE";
  static constexpr std::string_view universal_32 = "\xCA\xFE\xBA\xBE";
  static constexpr std::string_view universal_64 = "\xCA\xFE\xBA\xBF";

  struct Part {
    std::uint64_t offset, size;
  };
  struct Header {
    char magic[4];
    std::uint32_t cpu, cpu_variant, type, command_count, commands_size, flags, unused;
  };
  struct Command {
    std::uint32_t kind, size;
  };
  struct Segment {
    Command command;
    char name[16];
    std::uint64_t address, memory_size, offset, size;
    std::uint32_t protections[2], section_count, flags;
  };
  struct Section {
    char name[16], segment[16];
    std::uint64_t address, size;
    std::uint32_t offset, unused[7];
  };

  static std::string name_of_cpu(std::uint64_t cpu) {
    switch (cpu) {
      case 0x01000007: return "x86_64";
      case 0x0100000C: return "aarch64";
      case 7: return "i386";
      case 12: return "arm";
      default: return concat("Mach-O CPU ", cpu);
    }
  }

  std::uint64_t big_endian(std::uint64_t offset, std::uint64_t count) {
    std::uint64_t number = 0;
    for (const char byte : bytes(offset, count, "the table of architectures")) {
      number = number << 8U | static_cast<unsigned char>(byte);
    }
    return number;
  }

  void choose_part(bool is_wide, std::string_view wanted) {
    // A Java class has the same magic number, and then its version, which is 45 or more.
    constexpr std::uint64_t max_parts = 32;
    const std::uint64_t count = big_endian(4, 4);
    if (count == 0 || count > max_parts) {
      reject(Cause::not_a_library, "a file that starts like a universal one, with ", count,
             " architectures");
    }
    const std::uint64_t width = is_wide ? 8 : 4;
    bool found = false;
    for (std::uint64_t i = 0, at = 8; i < count; ++i, at += is_wide ? 32 : 20) {
      const Part part{big_endian(at + 8, width), big_endian(at + 8 + width, width)};
      require_inside(part.offset, part.size, "an architecture");
      const bool fits = name_of_cpu(big_endian(at, 4)) == wanted;
      if (i == 0 || (fits && !found)) part_ = part;
      found = found || fits;
    }
  }

  void require_in_part(std::uint64_t offset, std::uint64_t count, const char* what) const {
    require_inside(offset, count, what);
    if (offset + count > part_.size) reject(Cause::damaged, what, " outside its architecture");
  }

  Header read_header() {
    constexpr std::uint32_t dylib = 6, bundle = 8, max_commands_size = 1U << 20U;
    const auto header = get<Header>(part_.offset, "the Mach-O header");
    const std::string_view magic(header.magic, 4);
    if (magic == thin_32) reject(Cause::foreign, "32-bit code for ", name_of_cpu(header.cpu));
    if (magic != thin_64 || (header.type != dylib && header.type != bundle)) {
      reject(Cause::not_a_library, "a program, object file or archive");
    }
    if (header.commands_size > max_commands_size) {
      reject(Cause::damaged, header.commands_size, " bytes of load commands");
    }
    require_in_part(sizeof header, header.commands_size, "the load commands");
    return header;
  }

  void read_command(const Command& command, std::uint64_t at) {
    constexpr std::uint32_t required = 0x80000000, segment = 0x19, library = 0xC,
                            reexported_library = 0x1F | required, upward_library = 0x23 | required,
                            run_path = 0x1C | required;
    switch (command.kind) {
      case segment: return read_segment(at);
      case library:
      case reexported_library:
      case upward_library:
        if (file_.needed.size() == max_dependencies) {
          reject(Cause::too_large, "over 256 dependencies");
        }
        return file_.needed.push_back(name_in(command, at));
      case run_path:
        file_.search_path += (file_.search_path.empty() ? "" : ":") + name_in(command, at);
        return;
      default: return;
    }
  }

  std::string name_in(const Command& command, std::uint64_t at) {
    const auto offset = get<std::uint32_t>(at + sizeof command, "a load command");
    if (offset >= command.size) reject(Cause::damaged, "a name outside its load command");
    return string_at(at + offset);
  }

  /// The last segment ends the file, and so shows whether a copy finished.
  void read_segment(std::uint64_t at) {
    const auto segment = get<Segment>(at, "a load command");
    if (sizeof segment + segment.section_count * sizeof(Section) > segment.command.size) {
      reject(Cause::damaged, segment.section_count, " sections in a load command of ",
             segment.command.size, " bytes");
    }
    require_in_part(segment.offset, segment.size, "a segment");
    for (std::uint32_t i = 0; i < segment.section_count; ++i) {
      const auto section = get<Section>(at + sizeof segment + i * sizeof(Section), "a section");
      if (std::strncmp(section.name, "__backplane", sizeof section.name) != 0) continue;
      require_in_part(section.offset, section.size, "a section");
      read_notes(part_.offset + section.offset, section.size, 4, file_.notes);
    }
  }

  Part part_{};
  LibraryFile file_;
};

}  // namespace

LibraryFile read_mach_o_file(const ByteSource& source, std::string_view architecture) {
  return MachOReader(source).read(architecture);
}

}  // namespace backplane::core
