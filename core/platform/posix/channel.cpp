#include "platform/channel.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "platform/posix/streams.hpp"
#include "platform/posix/system_error.hpp"

namespace backplane::core {
namespace {

// Without these flags, a program that another thread starts just then may inherit a descriptor.
#if defined(SOCK_CLOEXEC) && defined(MSG_CMSG_CLOEXEC)
constexpr int socket_flags = SOCK_CLOEXEC, receive_flags = MSG_CMSG_CLOEXEC;
#else
constexpr int socket_flags = 0, receive_flags = 0;
#endif

/// Bytes, with room for one descriptor beside them.
struct SocketMessage {
  SocketMessage(void* bytes, std::size_t count) : piece{bytes, count} {
    header.msg_iov = &piece;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }

  iovec piece;
  msghdr header{};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
};

}  // namespace

Descriptor kept_from_programs(int descriptor) noexcept {
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return Descriptor(descriptor);
}

bool await_input(int descriptor, Deadline deadline, int alarm) noexcept {
  using std::chrono::milliseconds;
  while (true) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - Deadline::clock::now());
    pollfd watched[] = {{descriptor, POLLIN, 0}, {alarm, POLLIN, 0}};
    const int ready =
        poll(watched, 2, static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT32_MAX)));
    if (ready > 0) return watched[0].revents != 0;
    if (ready < 0 ? errno != EINTR : left.count() <= 0) return false;
  }
}

std::pair<Descriptor, Descriptor> socket_pair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | socket_flags, 0, ends) != 0) {
    fail_system(BP_FAILED, "connect to a helper process");
  }
  return {kept_from_programs(ends[0]), kept_from_programs(ends[1])};
}

bool Channel::has_input() const noexcept { return await_input(socket(), Deadline::clock::now()); }

bool Channel::write(Header header, const std::string& body, int descriptor) const {
  std::string frame = std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
  for (std::size_t done = 0; done < frame.size();) {
    SocketMessage packet(&frame[done], frame.size() - done);
    if (done == 0 && descriptor >= 0) {
      cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      rights->cmsg_len = CMSG_LEN(sizeof descriptor);
      std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
    } else {
      packet.header.msg_control = nullptr;
      packet.header.msg_controllen = 0;
    }
    const ssize_t sent = sendmsg(socket(), &packet.header, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) done += static_cast<std::size_t>(sent);
  }
  return true;
}

bool Channel::read(void* target, std::size_t count, Deadline deadline, int alarm) {
  for (std::size_t done = 0; done < count;) {
    if (!await_input(socket(), deadline, alarm)) return false;
    SocketMessage packet(static_cast<char*>(target) + done, count - done);
    const ssize_t got = recvmsg(socket(), &packet.header, receive_flags);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    done += static_cast<std::size_t>(got);
    const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
      received_ = kept_from_programs(descriptor);
    }
  }
  return true;
}

}  // namespace backplane::core
