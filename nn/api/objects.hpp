// Gives this library's objects handles of the core.
#pragma once

#include <backplane/host/object.h>
#include <backplane/nn/session.h>

#include <backplane/host/boundary.hpp>
#include <backplane/host/handle.hpp>
#include <memory>

#include "api/core_release.hpp"
#include "ir/network.hpp"

namespace backplane::nn {

using core::guarded;
using core::guarded_create;
using core::read_sized;
using core::required;
using core::required_array;
using core::required_text;

inline bp_run_options read_run_options(const bp_run_options* options) {
  return read_sized(options, BP_RUN_RESULTS_ON_DEVICE | BP_RUN_ON_STREAM);
}

/// T has a `static constexpr const char* kind_name`.
template <class T>
inline constexpr bp_object_kind kind_of{sizeof(bp_object_kind), T::kind_name,
                                        [](void* object) { delete static_cast<T*>(object); }};

/// The object joins the runtime of `parent`, or none if that is 0.
template <class T>
bp_handle publish(bp_handle parent, std::unique_ptr<T> object) {
  require_core_of_this_release();
  const auto handle = detail::get<bp_handle>(bp_object_create, parent, &kind_of<T>, object.get());
  static_cast<void>(object.release());
  return handle;
}

/// Another handle to the same object.
template <class Object>
Object duplicate(bp_handle handle) {
  return Object(detail::get<bp_handle>(bp_duplicate, handle));
}

/// Keeps the object behind a handle alive for one call.
template <class T>
class Entered {
 public:
  explicit Entered(bp_handle handle)
      : handle_(handle),
        object_(static_cast<T*>(detail::get<void*>(bp_object_enter, handle, &kind_of<T>))) {}
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;
  ~Entered() { bp_object_leave(handle_); }

  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }

 private:
  bp_handle handle_;
  T* object_;
};

/// What a bp_model names.
struct ModelObject {
  static constexpr const char* kind_name = "model";
  Network network;
};

inline bp_model publish_model(Network network) {
  return publish(0, std::make_unique<ModelObject>(ModelObject{std::move(network)}));
}

}  // namespace backplane::nn
