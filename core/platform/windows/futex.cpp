#include "platform/futex.hpp"

#include <algorithm>
#include <cwchar>

#include "platform/windows/win32.hpp"

namespace backplane::core::futex {
namespace {

/// WaitOnAddress stays within a process, so a sleeper has an event that is named after its thread.
struct EventName {
  explicit EventName(std::uint32_t thread) {
    std::swprintf(text, std::size(text), L"Local\\backplane-wake-%u", thread);
  }
  wchar_t text[40];
};

}  // namespace

void wait(Word& word, std::uint32_t value) { WaitOnAddress(&word, &value, sizeof value, INFINITE); }

void wake_all(Word& word) { WakeByAddressAll(&word); }

// Either the waker finds the event, or this finds the word changed.
void wait_shared(SharedWord& word, std::uint32_t value, std::chrono::nanoseconds limit) {
  const DWORD self = GetCurrentThreadId();
  const Descriptor event = adopt(CreateEventW(nullptr, FALSE, FALSE, EventName(self).text));
  if (!event) return Sleep(1);
  word.sleeper = self;
  if (word != value) return;
  WaitForSingleObject(handle_of(event), milliseconds_until(Deadline::clock::now() + limit));
}

void wake_shared(SharedWord& word) {
  const Descriptor event =
      adopt(OpenEventW(EVENT_MODIFY_STATE, FALSE, EventName(word.sleeper).text));
  if (event) SetEvent(handle_of(event));
}

}  // namespace backplane::core::futex
