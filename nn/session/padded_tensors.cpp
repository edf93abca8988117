#include "session/padded_tensors.hpp"

#include <backplane/host/object.h>

#include <numeric>

#include "onnx/operators/common.hpp"
#include "session/compile.hpp"

namespace backplane::nn {
namespace {

bp_binding after(bp_binding place, std::uint64_t bytes) {
  return {place.buffer, place.offset + bytes};
}

void copy_from(const Queue& queue, bp_binding target, const Held& source, std::uint64_t offset,
               std::uint64_t bytes) {
  if (source.place.buffer != 0) {
    queue.copy(target, after(source.place, offset), bytes);
  } else {
    queue.write(target, static_cast<const std::byte*>(source.data) + offset, bytes);
  }
}

/// Nothing unless they lie in one buffer, at that pitch.
Buffer joined(Span<const Held* const> tensors, std::uint64_t pitch) {
  std::vector<bp_binding> places;
  for (const Held* tensor : tensors) {
    if (tensor->place.buffer == 0) return {};
    places.push_back(tensor->place);
  }
  return Buffer(detail::get<bp_buffer>(bp_buffer_join, places.data(), detail::count_of(places),
                                       tensors[0]->type.bytes(), pitch));
}

}  // namespace

std::int64_t PaddedTensors::outer() const { return product(before(type_.shape, axis_)); }

TensorType PaddedTensors::all_rows() const {
  return {
      type_.element,
      {std::int64_t(count_) * outer() * type_.shape[axis_], product(from(type_.shape, axis_ + 1))}};
}

TensorType PaddedTensors::packed_rows() const {
  TensorType type = all_rows();
  type.shape[0] += std::int64_t(count_) * (aligned_rows() - 1);
  return type;
}

std::int64_t PaddedTensors::aligned_rows() const {
  const std::uint64_t row_bytes = TensorType{type_.element, from(type_.shape, axis_ + 1)}.bytes();
  return static_cast<std::int64_t>(tensor_alignment / std::gcd(tensor_alignment, row_bytes));
}

std::uint64_t PaddedTensors::packed_pitch(std::uint64_t bytes) const {
  const std::uint64_t unit =
      TensorType{type_.element, {aligned_rows(), all_rows().shape[1]}}.bytes();
  return unit == 0 ? 0 : (bytes + unit - 1) / unit * unit;
}

TensorType PaddedTensors::type_out(std::int64_t length) const {
  TensorType type = type_;
  type.shape[axis_] = length + extras_[1];
  return type;
}

Executable& PaddedTensors::gathering(ExecutionContext& context, bool is_out) {
  std::optional<Executable>& executable = gatherings_[is_out ? 1 : 0];
  if (executable) return *executable;
  Program program;
  const Value rows = program.graph.input(is_out ? all_rows() : packed_rows());
  const Value length = program.graph.input({BP_I64, {}});
  const auto number = [&](std::int64_t value) {
    return scalar_like(length, static_cast<double>(value));
  };
  // How many rows there are in a stretch of the axis, and in a tensor.
  struct Pitches {
    Value axis, tensor;
  };
  const Value used = length + number(extras_[is_out ? 1 : 0]), unit = number(aligned_rows());
  const Pitches packed{used, (used * number(outer()) + number(aligned_rows() - 1)) / unit * unit};
  const Pitches padded{number(type_.shape[axis_]), number(outer() * type_.shape[axis_])};
  const Pitches &to = is_out ? packed : padded, &source = is_out ? padded : packed;

  const std::int64_t count = (is_out ? packed_rows() : all_rows()).shape[0];
  const Value row = program.graph.add(BP_OP_IOTA, {}, {{BP_ATTR_SHAPE, {count}}});
  const Value in_tensor = node(BP_OP_REM, {row, to.tensor});
  program.outputs = {gather(rows, row / to.tensor * source.tensor +
                                      in_tensor / to.axis * source.axis +
                                      node(BP_OP_REM, {in_tensor, to.axis}))};
  return executable.emplace(compile(std::move(program), {}, context));
}

void PaddedTensors::copy_in(ExecutionContext& context, const Held& all,
                            Span<const Held* const> dense, Length length) {
  const Queue& queue = context.queue();
  const std::uint64_t bytes = dense[0]->type.bytes();
  if (context.deployment().devices.primary().has_host_memory()) {
    const auto parts = static_cast<std::uint64_t>(outer());
    for (std::size_t i = 0; i < dense.size(); ++i) {
      for (std::uint64_t part = 0; part < parts; ++part) {
        copy_from(queue, after(place(all, i), part * (type_.bytes() / parts)), *dense[i],
                  part * (bytes / parts), bytes / parts);
      }
    }
    return;
  }
  // Elsewhere a copy costs a launch, so there is one for each tensor at most, and then a gather.
  const Held packed = context.allocate(packed_rows());
  const std::uint64_t pitch = packed_pitch(bytes);
  if (const Buffer whole = joined(dense, pitch)) {
    queue.copy(packed.place, whole, whole.size());
  } else {
    for (std::size_t i = 0; i < dense.size(); ++i)
      copy_from(queue, after(packed.place, i * pitch), *dense[i], 0, bytes);
  }
  gathering(context, false).run(context, {packed.place, length.place}, {all.place});
}

void PaddedTensors::copy_out(ExecutionContext& context, const Held& all, Span<Output* const> dense,
                             Length length) {
  const Queue& queue = context.queue();
  const OpenDevice& primary = context.deployment().devices.primary();
  const std::uint64_t bytes = dense[0]->type.bytes();
  const bool on_host = static_cast<bool>(dense[0]->tensor);
  if (primary.has_host_memory()) {
    const auto parts = static_cast<std::uint64_t>(outer());
    for (std::size_t i = 0; i < dense.size(); ++i) {
      if (!on_host) dense[i]->buffer = primary.device.allocate(bytes);
      for (std::uint64_t part = 0; part < parts; ++part) {
        const bp_binding source = after(place(all, i), part * (type_.bytes() / parts));
        const std::uint64_t offset = part * (bytes / parts);
        if (on_host) {
          queue.read(source, dense[i]->tensor.data() + offset, bytes / parts);
        } else {
          queue.copy(dense[i]->buffer.at(offset), source, bytes / parts);
        }
      }
    }
    return;
  }
  const Held packed = context.allocate(packed_rows());
  const std::uint64_t pitch = packed_pitch(bytes);
  gathering(context, true).run(context, {all.place, length.place}, {packed.place});
  if (on_host) {
    for (std::size_t i = 0; i < dense.size(); ++i)
      queue.read(after(packed.place, i * pitch), dense[i]->tensor.data(), bytes);
    return;
  }
  const Buffer whole = primary.device.allocate((dense.size() - 1) * pitch + bytes);
  queue.copy(whole, packed.place, whole.size());
  for (std::size_t i = 0; i < dense.size(); ++i) {
    dense[i]->buffer =
        Buffer(detail::get<bp_buffer>(bp_buffer_slice, whole.handle(), i * pitch, bytes));
  }
}

}  // namespace backplane::nn
