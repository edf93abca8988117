#include "platform/channel.hpp"

#include "platform/windows/win32.hpp"

namespace backplane::core {
namespace {

/// One read or write on a pipe.
struct Transfer : OVERLAPPED {
  Transfer() : OVERLAPPED{}, done(adopt(CreateEventW(nullptr, TRUE, FALSE, nullptr))) {
    hEvent = handle_of(done);
  }

  /// After the call that began it, which gave `completed`. Gives the bytes that were moved.
  std::size_t finish(BOOL completed, HANDLE pipe, Deadline deadline, HANDLE alarm) noexcept {
    if (!completed) {
      if (GetLastError() != ERROR_IO_PENDING) return 0;
      const HANDLE watched[] = {hEvent, alarm};
      DWORD woken = WAIT_TIMEOUT;
      // A wait may end up to a tick of the system's clock early.
      do {
        woken = WaitForMultipleObjects(alarm != nullptr ? 2 : 1, watched, FALSE,
                                       milliseconds_until(deadline));
      } while (woken == WAIT_TIMEOUT && Deadline::clock::now() < deadline);
      if (woken != WAIT_OBJECT_0) CancelIoEx(pipe, this);
    }
    DWORD moved = 0;
    return GetOverlappedResult(pipe, this, &moved, TRUE) ? moved : 0;
  }

  Descriptor done;
};

}  // namespace

std::size_t read_pipe(HANDLE pipe, void* target, std::size_t count, Deadline deadline,
                      HANDLE alarm) noexcept {
  Transfer transfer;
  if (!transfer.done) return 0;
  const BOOL completed = ReadFile(pipe, target, static_cast<DWORD>(count), nullptr, &transfer);
  return transfer.finish(completed, pipe, deadline, alarm);
}

bool Channel::has_input() const noexcept {
  DWORD waiting = 0;
  return !PeekNamedPipe(handle_of(socket_), nullptr, 0, nullptr, &waiting, nullptr) || waiting > 0;
}

bool Channel::write(Header header, const std::string& body, int descriptor) const {
  if (descriptor >= 0) {
    HANDLE theirs = nullptr;
    if (!DuplicateHandle(GetCurrentProcess(), handle_of(descriptor), handle_of(peer_), &theirs, 0,
                         FALSE, DUPLICATE_SAME_ACCESS)) {
      return false;
    }
    header.descriptor = HandleToLong(theirs);
  }
  const std::string frame =
      std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
  Transfer transfer;
  if (!transfer.done) return false;
  HANDLE pipe = handle_of(socket_);
  const BOOL completed =
      WriteFile(pipe, frame.data(), static_cast<DWORD>(frame.size()), nullptr, &transfer);
  return transfer.finish(completed, pipe, Deadline::max(), handle_of(peer_)) == frame.size();
}

bool Channel::read(void* target, std::size_t count, Deadline deadline, int alarm) {
  for (std::size_t done = 0; done < count;) {
    const std::size_t got = read_pipe(handle_of(socket_), static_cast<char*>(target) + done,
                                      count - done, deadline, handle_of(alarm));
    if (got == 0) return false;
    done += got;
  }
  return true;
}

}  // namespace backplane::core
