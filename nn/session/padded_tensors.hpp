#pragma once

#include "session/executable.hpp"
#include "session/output.hpp"

namespace backplane::nn {

/// A run's length, as a plan takes it.
struct Length {
  std::int64_t value;
  bp_binding place;
};

/// Tensors of one type, of which only the start of one axis is in use. They lie one after another,
/// and are copied from and to dense ones.
class PaddedTensors {
 public:
  /// On the way in, that start is the length plus `extra_in`, and likewise on the way out.
  PaddedTensors(const TensorType& padded, std::size_t axis, std::int64_t extra_in,
                std::int64_t extra_out)
      : type_(padded), axis_(axis), extras_{extra_in, extra_out} {}

  bool is_like(const PaddedTensors& other) const {
    return type_ == other.type_ && axis_ == other.axis_ && extras_ == other.extras_;
  }
  void add() { ++count_; }

  Held allocate(ExecutionContext& context) const { return context.allocate(all_rows()); }
  bp_binding place(const Held& all, std::size_t position) const {
    return {all.place.buffer, all.place.offset + position * type_.bytes()};
  }
  TensorType type_out(std::int64_t length) const;

  /// Each dense tensor is host memory, or a place on the device.
  void copy_in(ExecutionContext& context, const Held& all, Span<const Held* const> dense,
               Length length);
  /// An output that has no tensor on the host gets a buffer. On a device with memory of its own
  /// those are slices of one, so that a single copy takes them in again.
  void copy_out(ExecutionContext& context, const Held& all, Span<Output* const> dense,
                Length length);

 private:
  /// The product of the extents before the axis.
  std::int64_t outer() const;
  /// With a row for each position on the axis.
  TensorType all_rows() const;
  /// Room for the dense tensors, packed one after another, each at a multiple of tensor_alignment.
  TensorType packed_rows() const;
  /// The fewest rows that fill a multiple of that.
  std::int64_t aligned_rows() const;
  /// From one packed tensor of that size to the next, in bytes.
  std::uint64_t packed_pitch(std::uint64_t bytes) const;
  /// From all rows to the packed ones, or back.
  Executable& gathering(ExecutionContext& context, bool is_out);

  TensorType type_;
  std::size_t axis_, count_ = 0;
  std::array<std::int64_t, 2> extras_;
  std::optional<Executable> gatherings_[2];
};

}  // namespace backplane::nn
