#include "platform/linux/elf.hpp"

#include <unistd.h>

#include <algorithm>

#include "platform/formats/window.hpp"

namespace backplane::core {
namespace {

constexpr std::size_t max_segments = 256;
constexpr std::size_t max_versions = 1024;
constexpr std::size_t max_dynamic_section_size = 64U << 10U;
constexpr std::uint64_t max_mapping_size = std::uint64_t{64} << 30U;

std::string architecture_name(unsigned machine) {
  switch (machine) {
    case EM_X86_64: return "x86_64";
    case EM_AARCH64: return "aarch64";
    case EM_386: return "i386";
    case EM_ARM: return "arm";
    case EM_RISCV: return "riscv64";
    case EM_PPC64: return "ppc64le";
    case EM_S390: return "s390";
    default: return concat("ELF machine ", machine);
  }
}

template <class T>
std::string bytes_of(const T* items, std::size_t count = 1) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

class ElfReader : FileWindow {
 public:
  using FileWindow::FileWindow;

  LibraryFile read() {
    const Elf64_Ehdr header = read_header();
    file_.architecture = architecture_name(header.e_machine);
    read_segments(header);
    check_sections(header);
    file_.executable_stack = asks_for_executable_stack(segments_);
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_NOTE) continue;
      read_notes(segment.p_offset, segment.p_filesz, segment.p_align == 8 ? 8 : 4, file_.notes);
    }
    const auto dynamic = std::ranges::find(segments_, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
    if (dynamic == segments_.end()) reject(Cause::not_a_library, "an ELF file that is not dynamic");
    read_dynamic(*dynamic);
    return std::move(file_);
  }

  /// After read. The longer strings go into a new last segment, behind a new table of segments.
  std::vector<Patch> patches_for(const std::string& origin) {
    const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    const auto round_up = [page](std::uint64_t at) { return (at + page - 1) / page * page; };
    Elf64_Phdr added{PT_LOAD, PF_R, round_up(size()), 0, 0, 0, 0, page};
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_LOAD) continue;
      added.p_vaddr = std::max(added.p_vaddr, round_up(segment.p_vaddr + segment.p_memsz));
    }
    const std::uint64_t table_size = (segments_.size() + 1) * sizeof added;

    std::vector<Patch> patches;
    std::string strings;
    for (const std::uint64_t place : path_entries_) {
      auto entry = get<Elf64_Dyn>(place, "");
      const std::string text = fill_in_origin(name_at(entry.d_un.d_val), origin);
      entry.d_un.d_val = added.p_vaddr + table_size + strings.size() - strings_;
      strings.append(text).push_back('\0');
      patches.push_back({place, bytes_of(&entry)});
    }

    added.p_paddr = added.p_vaddr;
    added.p_filesz = added.p_memsz = table_size + strings.size();
    std::vector<Elf64_Phdr> table = segments_;
    table.push_back(added);
    for (Elf64_Phdr& segment : table) {
      if (segment.p_type != PT_PHDR) continue;
      segment = {PT_PHDR,       PF_R,       added.p_offset, added.p_vaddr,
                 added.p_vaddr, table_size, table_size,     8};
    }
    patches.push_back({added.p_offset, bytes_of(table.data(), table.size()) + strings});
    Elf64_Ehdr header = read_header();
    header.e_phoff = added.p_offset;
    ++header.e_phnum;
    patches.push_back({0, bytes_of(&header)});
    return patches;
  }

 private:
  Elf64_Ehdr read_header() {
    require_format("ELF", {ELFMAG});
    const auto header = get<Elf64_Ehdr>(0, "the ELF header");
    if (header.e_ident[EI_DATA] == ELFDATA2MSB) reject(Cause::foreign, "big-endian code");
    if (header.e_ident[EI_CLASS] == ELFCLASS32) {
      reject(Cause::foreign, "32-bit code for ", architecture_name(header.e_machine));
    }
    if (header.e_ident[EI_DATA] != ELFDATA2LSB || header.e_ident[EI_CLASS] != ELFCLASS64) {
      reject(Cause::damaged, "an ELF header with an unknown word size or byte order");
    }
    if (header.e_type != ET_DYN) {
      reject(Cause::not_a_library, "a program, object file or core dump");
    }
    return header;
  }

  void read_segments(const Elf64_Ehdr& header) {
    if (header.e_phentsize != sizeof(Elf64_Phdr) || header.e_phnum > max_segments) {
      reject(Cause::damaged, header.e_phnum, " program headers of ", header.e_phentsize,
             " bytes each");
    }
    require_inside(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr), "the segment table");
    for (std::size_t i = 0; i < header.e_phnum; ++i) {
      segments_.push_back(get<Elf64_Phdr>(header.e_phoff + i * sizeof(Elf64_Phdr), ""));
      const Elf64_Phdr& segment = segments_.back();
      if (segment.p_filesz != 0) require_inside(segment.p_offset, segment.p_filesz, "a segment");
      if (segment.p_type == PT_LOAD &&
          (segment.p_memsz < segment.p_filesz || segment.p_memsz > max_mapping_size)) {
        reject(Cause::damaged, "a segment of ", segment.p_filesz, " bytes that asks for ",
               segment.p_memsz, " bytes of memory");
      }
    }
  }

  /// Loading needs no sections, but their table comes last, so it shows whether a copy finished.
  void check_sections(const Elf64_Ehdr& header) {
    if (header.e_shoff == 0 || header.e_shnum == 0) return;
    require_inside(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), "the section table");
    if (header.e_shstrndx == SHN_UNDEF || header.e_shstrndx >= header.e_shnum) return;
    const auto names = get<Elf64_Shdr>(header.e_shoff + header.e_shstrndx * sizeof(Elf64_Shdr), "");
    if (names.sh_type == SHT_NULL) {
      reject(Cause::truncated, "a file that ends in zeros, as an unfinished download does");
    }
  }

  std::uint64_t offset_of(std::uint64_t address) const {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz) {
        return segment.p_offset + (address - segment.p_vaddr);
      }
    }
    reject(Cause::damaged, "a dynamic section that points outside the file");
  }

  std::string name_at(std::uint64_t index) { return string_at(offset_of(strings_ + index)); }

  void read_dynamic(const Elf64_Phdr& segment) {
    if (segment.p_filesz > max_dynamic_section_size) {
      reject(Cause::damaged, "a dynamic section of ", segment.p_filesz, " bytes");
    }
    std::vector<std::uint64_t> needed;
    std::optional<std::uint64_t> runpath;
    std::optional<std::uint64_t> rpath;
    std::optional<std::uint64_t> versions;
    for (std::uint64_t at = 0; at + sizeof(Elf64_Dyn) <= segment.p_filesz;
         at += sizeof(Elf64_Dyn)) {
      const auto entry = get<Elf64_Dyn>(segment.p_offset + at, "the dynamic section");
      if (entry.d_tag == DT_NULL) break;
      if (entry.d_tag == DT_NEEDED || entry.d_tag == DT_RUNPATH || entry.d_tag == DT_RPATH) {
        path_entries_.push_back(segment.p_offset + at);
      }
      switch (entry.d_tag) {
        case DT_STRTAB: strings_ = entry.d_un.d_ptr; break;
        case DT_NEEDED: needed.push_back(entry.d_un.d_val); break;
        case DT_RUNPATH: runpath = entry.d_un.d_val; break;
        case DT_RPATH: rpath = entry.d_un.d_val; break;
        case DT_VERNEED: versions = entry.d_un.d_ptr; break;
        default: break;
      }
    }
    if (needed.size() > max_dependencies) reject(Cause::too_large, needed.size(), " dependencies");
    for (const std::uint64_t name : needed) file_.needed.push_back(name_at(name));
    if (runpath || rpath) file_.search_path = name_at(runpath ? *runpath : *rpath);
    file_.search_path_first = !runpath;
    if (versions) read_versions(offset_of(*versions));
  }

  void read_versions(std::uint64_t offset) {
    constexpr std::string_view prefix = "GLIBC_";
    std::vector<std::uint64_t> names;
    for (std::uint64_t step = 1; step != 0; offset += step) {
      const auto library = get<Elf64_Verneed>(offset, "the version table");
      std::uint64_t at = offset + library.vn_aux;
      for (std::uint64_t next = 1; next != 0; at += next) {
        const auto version = get<Elf64_Vernaux>(at, "the version table");
        if (names.size() == max_versions) reject(Cause::damaged, "a version table with no end");
        names.push_back(version.vna_name);
        next = version.vna_next;
      }
      step = library.vn_next;
    }
    for (const std::uint64_t index : names) {
      const std::string name = name_at(index);
      if (name.starts_with(prefix)) file_.c_versions.push_back(name.substr(prefix.size()));
    }
  }

  std::vector<Elf64_Phdr> segments_;
  std::vector<std::uint64_t> path_entries_;  ///< The offsets of those that may name $ORIGIN.
  std::uint64_t strings_ = 0;
  LibraryFile file_;
};

}  // namespace

const char* const library_suffix = ".so";
const char* const library_format = "ELF";

std::string fill_in_origin(std::string text, const std::string& origin) {
  for (const std::string_view token : {"$ORIGIN", "${ORIGIN}"}) {
    for (std::size_t at = 0; (at = text.find(token, at)) != text.npos; at += origin.size()) {
      text.replace(at, token.size(), origin);
    }
  }
  return text;
}

LibraryFile LibraryFile::with_origin(const std::string& origin) const {
  LibraryFile file = *this;
  file.search_path = fill_in_origin(search_path, origin);
  for (std::string& name : file.needed) name = fill_in_origin(name, origin);
  return file;
}

LibraryFile read_library_file(const ByteSource& source) { return ElfReader(source).read(); }

std::vector<Patch> patches_for_origin(const ByteSource& source, const std::string& origin) {
  ElfReader reader(source);
  const LibraryFile file = reader.read();
  return file.with_origin(origin) != file ? reader.patches_for(origin) : std::vector<Patch>();
}

bool asks_for_executable_stack(std::span<const Elf64_Phdr> segments) {
  const auto stack = std::ranges::find(segments, Elf64_Word{PT_GNU_STACK}, &Elf64_Phdr::p_type);
  if (stack != segments.end()) return (stack->p_flags & PF_X) != 0;
#if defined(__x86_64__)
  return true;  // A library that does not say is taken for one from before that header.
#else
  return false;
#endif
}

}  // namespace backplane::core
