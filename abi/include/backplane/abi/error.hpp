#pragma once

#include <backplane/abi/types.h>

#include <exception>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#if defined(__GNUC__)
#define BP_DETAIL_COLD [[gnu::cold, gnu::noinline]]
#else
#define BP_DETAIL_COLD
#endif

namespace backplane {

/// What all C++ code of Backplane throws. It never crosses a C boundary: see capture_status.
class Error : public std::runtime_error {
 public:
  Error(bp_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  bp_status status() const noexcept { return status_; }

 private:
  bp_status status_;
};

/// Joins text, integers, and anything that has a to_string beside it.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text](const auto& part) {
    using Part = std::decay_t<decltype(part)>;
    if constexpr (std::is_convertible_v<Part, std::string_view> || std::is_same_v<Part, char>) {
      text += part;
    } else {
      using std::to_string;
      text += to_string(part);
    }
  };
  (append(parts), ...);
  return text;
}

/// Throws an Error whose message is the parts, joined.
template <class... Parts>
[[noreturn]] BP_DETAIL_COLD void fail(bp_status status, Parts... parts) {
  throw Error(status, concat(parts...));
}

/// Copies as much of the text as fits without splitting a UTF-8 character, and ends it with a NUL.
inline void copy_text(std::string_view text, char* target, std::size_t capacity) noexcept {
  if (capacity == 0) return;
  std::size_t length = text.size();
  if (length >= capacity) {
    length = capacity - 1;
    while (length > 0 && (static_cast<unsigned char>(text[length]) & 0xC0U) == 0x80U) --length;
  }
  text.copy(target, length);
  target[length] = '\0';
}

/// Runs the body, and turns whatever it throws into a status, with the message given to `report`.
template <class Body, class Report>
bp_status capture_status(Body&& body, Report&& report) noexcept {
  try {
    body();
    return BP_OK;
  } catch (const Error& error) {
    report(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    report("the host is out of memory");
    return BP_OUT_OF_MEMORY;
  } catch (const std::length_error&) {
    report("the host is out of memory: the request is larger than any allocation can be");
    return BP_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    report(error.what());
    return BP_FAILED;
  } catch (...) {
    report("an exception of an unknown type");
    return BP_FAILED;
  }
}

}  // namespace backplane
