#include "platform/formats/pe.hpp"

#include <algorithm>

#include "platform/formats/window.hpp"

namespace backplane::core {
namespace {

class PeReader : FileWindow {
 public:
  explicit PeReader(const ByteSource& source) : FileWindow(source) {
    const std::uint64_t start = find_header();
    header_ = get<Header>(start, "the PE header");
    check_header();
    read_sections(start + offsetof(Header, magic) + header_.optional_size);
    check_trailers();
  }

  LibraryFile read() {
    LibraryFile file;
    file.architecture = architecture();
    for (const Section& section : sections_) {
      if (std::strncmp(section.name, ".bpnote", sizeof section.name) != 0) continue;
      read_notes(section.offset, std::min(section.size, section.memory_size), 4, file.notes);
    }
    for (const Import& entry : import_table()) file.needed.push_back(name_at(entry.name));
    return file;
  }

  std::vector<PeImport> imports() {
    constexpr std::size_t max_symbols = 1U << 16U;
    constexpr std::uint64_t by_ordinal = std::uint64_t{1} << 63U;
    std::vector<PeImport> found;
    std::size_t count = 0;
    for (const Import& entry : import_table()) {
      found.push_back({name_at(entry.name), {}});
      std::uint64_t at = offset_of(entry.lookups != 0 ? entry.lookups : entry.addresses);
      for (; const auto lookup = get<std::uint64_t>(at, "the import table"); at += 8) {
        if (++count > max_symbols) reject(Cause::damaged, "an import table with no end");
        // A hint of two bytes comes before the name.
        if ((lookup & by_ordinal) == 0) found.back().symbols.push_back(name_at(lookup + 2));
      }
    }
    return found;
  }

 private:
  struct Directory {
    std::uint32_t address, size;
  };

  /// The signature, the COFF header, and the optional header of PE32+ up to its fifth directory.
  struct Header {
    std::uint32_t signature;
    std::uint16_t machine, section_count;
    std::uint32_t time, symbols_offset, symbol_count;
    std::uint16_t optional_size, characteristics;
    std::uint16_t magic;
    char unused[54];
    std::uint32_t image_size;
    char also_unused[48];
    std::uint32_t directory_count;
    Directory exports, imports, resources, exceptions, certificates;
  };
  static_assert(sizeof(Header) == 24 + 112 + 5 * sizeof(Directory));

  struct Section {
    char name[8];
    std::uint32_t memory_size, address, size, offset;
    char unused[16];
  };

  struct Import {
    std::uint32_t lookups, time, forwarders, name, addresses;
  };

  std::string architecture() const {
    switch (header_.machine) {
      case 0x8664: return "x86_64";
      case 0xAA64: return "aarch64";
      case 0x014C: return "i386";
      case 0x01C4: return "arm";
      default: return concat("PE machine ", header_.machine);
    }
  }

  std::uint64_t find_header() {
    require_format("PE", {"MZ"});
    return get<std::uint32_t>(0x3C, "the DOS header");
  }

  void check_header() const {
    constexpr std::uint32_t signature = 'P' | 'E' << 8U;
    constexpr std::uint16_t pe32 = 0x10B, pe32_plus = 0x20B, is_dll = 0x2000;
    if (header_.signature != signature) {
      reject(Cause::not_a_library, "a file that starts like a DOS program, and is not PE");
    }
    if (header_.magic == pe32) reject(Cause::foreign, "32-bit code for ", architecture());
    if (header_.magic != pe32_plus || header_.directory_count < 5 ||
        header_.optional_size < sizeof(Header) - offsetof(Header, magic)) {
      reject(Cause::damaged, "a PE header of an unknown kind or size");
    }
    if ((header_.characteristics & is_dll) == 0) reject(Cause::not_a_library, "a program");
  }

  void read_sections(std::uint64_t offset) {
    constexpr std::size_t max_sections = 256;
    if (header_.section_count > max_sections) {
      reject(Cause::damaged, header_.section_count, " sections");
    }
    for (std::size_t i = 0; i < header_.section_count; ++i) {
      const auto section = get<Section>(offset + i * sizeof(Section), "the section table");
      if (section.size != 0) require_inside(section.offset, section.size, "a section");
      if (std::uint64_t{section.address} + section.memory_size > header_.image_size) {
        reject(Cause::damaged, "a section that asks for ", section.memory_size,
               " bytes of memory, in an image of ", header_.image_size);
      }
      sections_.push_back(section);
    }
  }

  /// Loading needs neither symbols nor a signature, but they show whether a copy finished.
  void check_trailers() {
    constexpr std::uint64_t symbol_size = 18;
    if (header_.symbols_offset != 0) {
      const std::uint64_t names = header_.symbols_offset + header_.symbol_count * symbol_size;
      require_inside(names, get<std::uint32_t>(names, "the symbol table"), "the symbol table");
    }
    const Directory& signature = header_.certificates;  // Its address is an offset.
    if (signature.size != 0) require_inside(signature.address, signature.size, "the signature");
  }

  std::uint64_t offset_of(std::uint64_t address) const {
    for (const Section& section : sections_) {
      if (address - section.address < section.size) {
        return section.offset + (address - section.address);
      }
    }
    reject(Cause::damaged, "an import table that points outside the file");
  }

  std::string name_at(std::uint64_t address) { return string_at(offset_of(address)); }

  std::vector<Import> import_table() {
    std::vector<Import> table;
    if (header_.imports.address == 0) return table;
    for (std::uint64_t at = offset_of(header_.imports.address);; at += sizeof(Import)) {
      const auto entry = get<Import>(at, "the import table");
      if (entry.name == 0) return table;
      if (table.size() == max_dependencies) reject(Cause::too_large, "over 256 dependencies");
      table.push_back(entry);
    }
  }

  Header header_{};
  std::vector<Section> sections_;
};

}  // namespace

LibraryFile read_pe_file(const ByteSource& source) { return PeReader(source).read(); }

std::vector<PeImport> read_pe_imports(const ByteSource& source) {
  return PeReader(source).imports();
}

}  // namespace backplane::core
