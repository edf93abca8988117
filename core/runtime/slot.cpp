#include "runtime/slot.hpp"

#include <backplane/abi/error.hpp>
#include <iterator>
#include <mutex>
#include <utility>

#include "platform/thread.hpp"
#include "runtime/gate.hpp"
#include "runtime/postponed.hpp"

namespace backplane::core {
namespace {

/// It is never destroyed, since calls go on during the exit.
std::mutex& table_mutex() {
  alignas(std::mutex) static std::byte room[sizeof(std::mutex)];
  static auto* const mutex = new (room) std::mutex;
  return *mutex;
}

Slot* first_vacant = nullptr;
std::uint32_t chunk_count = 0;

Slot& take_vacant() {
  const std::lock_guard lock(table_mutex());
  if (first_vacant == nullptr) {
    if (chunk_count == std::size(slots::chunks)) {
      fail(BP_OUT_OF_MEMORY, "all ", Slot::index_mask + 1, " handles are in use; release some");
    }
    Slot* chunk = new Slot[slots::chunk_size];
    for (std::uint32_t i = slots::chunk_size; i-- > 0;) {
      chunk[i].index = chunk_count * slots::chunk_size + i;
      chunk[i].next_vacant = std::exchange(first_vacant, &chunk[i]);
    }
    slots::chunks[chunk_count++] = chunk;
  }
  return *std::exchange(first_vacant, first_vacant->next_vacant);
}

}  // namespace

void Slot::drop() noexcept {
  address = nullptr;
  if (!holds_loader_lock()) {
    close_postponed();
  } else if (object && !survives_exit) {
    postpone_closing(object->owners());
  }
  object.reset();
}

void Slot::vacate() noexcept {
  if (gate::has_exited() || (word.load() & forked) != 0) {
    --word;
    return;
  }
  // The pin stays while the object is destroyed, so that a shutdown, fork or exit waits for that.
  drop();
  const std::uint64_t generation = (word.load() >> generation_shift) + 1;
  word = generation << generation_shift | vacant;
  if (generation << generation_shift == 0) return;  // Used up: its handles would come round again.
  const std::lock_guard lock(table_mutex());
  next_vacant = std::exchange(first_vacant, this);
}

bp_handle slots::fill(Kind kind, std::shared_ptr<Object> object) {
  Slot& slot = take_vacant();
  const Owners owners = object->owners();
  slot.address = object.get();
  slot.runtime = owners.runtime;
  slot.device = owners.device;
  slot.survives_fork = owners.survives_fork;
  slot.survives_exit = owners.survives_exit;
  slot.object = std::move(object);
  const std::uint64_t tag = (slot.word.load() & ~Slot::vacant) | static_cast<std::uint64_t>(kind)
                                                                     << Slot::kind_shift;
  slot.word = tag;
  return tag | slot.index;
}

void slots::lock() noexcept { table_mutex().lock(); }
void slots::unlock() noexcept { table_mutex().unlock(); }

}  // namespace backplane::core
