#include "runtime/plan.hpp"

#include <numeric>

namespace backplane::vulkan {

Plan::Plan(Queue& queue, Program program)
    : queue_(queue),
      program_(std::move(program)),
      recording_(queue.device.context, queue.device.memory, queue.device.pipelines,
                 program_.dispatches, waves_of(program_)) {}

bp_ticket Plan::run(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs) {
  return replay(recording_, bound_, inputs, outputs);
}

// Shaders read whole vectors, so a tensor that is bound less aligned gets a stand-in after the
// arena.
bp_ticket Plan::replay(Recording& recording, std::vector<std::uint64_t>& bound,
                       const bp_plugin_binding* inputs, const bp_plugin_binding* outputs) {
  struct StandIn {
    std::size_t storage;
    Location given;
    std::uint64_t offset;
  };
  std::vector<StandIn> stand_ins;
  const std::size_t input_count = program_.input_count,
                    count = input_count + program_.replaces.size();
  std::vector<std::uint64_t> addresses(count + 1);
  std::uint64_t bytes = program_.arena_bytes;
  for (std::size_t i = 0; i < count; ++i) {
    const Location given = location_of(i < input_count ? inputs[i] : outputs[i - input_count]);
    addresses[i] = given.address;
    if (given.address % vector_bytes == 0) continue;
    if (const std::uint32_t replaced =
            i < input_count ? BP_NONE : program_.replaces[i - input_count];
        replaced != BP_NONE) {
      stand_ins.push_back(
          {i, given, std::ranges::find(stand_ins, replaced, &StandIn::storage)->offset});
    } else {
      stand_ins.push_back({i, given, bytes});
      bytes += static_cast<std::uint64_t>(
          round_up(static_cast<std::int64_t>(program_.storages[i].bytes), vector_bytes));
    }
  }
  const Location scratch = queue_.scratch(bytes);
  addresses.back() = scratch.address;

  Device& device = queue_.device;
  for (const auto& [storage, given, offset] : stand_ins) {
    addresses[storage] = scratch.address + offset;
    if (storage < input_count)
      queue_.note(device.transfer.copy(scratch + offset, given, program_.storages[storage].bytes));
  }
  if (addresses != bound) {
    bound.clear();
    bind(recording, addresses);
    bound = std::move(addresses);
  }
  bp_ticket ticket = queue_.note(recording.run(device.timeline));
  for (const auto& [storage, given, offset] : stand_ins) {
    if (storage >= input_count)
      ticket = queue_.note(
          device.transfer.copy(given, scratch + offset, program_.storages[storage].bytes));
  }
  return ticket;
}

void Plan::bind(Recording& recording, const std::vector<std::uint64_t>& addresses) const {
  const auto start_of = [&](const Storage& storage) {
    switch (storage.kind) {
      case Storage::input: return addresses[storage.position];
      case Storage::output: return addresses[program_.input_count + storage.position];
      case Storage::arena: return addresses.back() + storage.position;
      default: return static_cast<const Place*>(storage.owner.get())->address;
    }
  };
  for (std::size_t step = 0; step < program_.steps.size(); ++step) {
    Recording::Addresses operands{};
    std::ranges::transform(program_.steps[step].operands, operands.begin(), [&](const View& view) {
      return view ? start_of(program_.storages[view.storage]) +
                        static_cast<std::uint64_t>(view.offset * view.element_size())
                  : 0;
    });
    recording.bind(step, operands);
  }
}

void Plan::profile(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs,
                   bp_profile_callback report, void* user) {
  Device& device = queue_.device;
  const Context& vk = device.context;
  if (vk.survey.timestamp_bits == 0) fail(BP_UNSUPPORTED, "this GPU cannot time its work");
  std::vector<std::uint32_t> one_by_one(program_.steps.size());
  std::iota(one_by_one.begin(), one_by_one.end(), 0U);
  std::vector<std::uint64_t> ticks(one_by_one.size() + 1), bound;
  const auto count = static_cast<std::uint32_t>(ticks.size());
  const Owned<VkQueryPool> queries =
      vk.make(vk.vkCreateQueryPool, vk.vkDestroyQueryPool,
              VkQueryPoolCreateInfo{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                                    VK_QUERY_TYPE_TIMESTAMP, count, 0},
              "making timestamps");
  Recording timed(vk, device.memory, device.pipelines, program_.dispatches, one_by_one,
                  queries.get());
  device.timeline.wait(replay(timed, bound, inputs, outputs));
  check(vk.vkGetQueryPoolResults(vk.device, queries.get(), 0, count, count * sizeof ticks[0],
                                 ticks.data(), sizeof ticks[0],
                                 VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "reading timestamps");

  const auto nanoseconds = [&](std::uint64_t from, std::uint64_t to) {
    const std::uint64_t elapsed = (to - from) & (UINT64_MAX >> (64 - vk.survey.timestamp_bits));
    return static_cast<std::uint64_t>(static_cast<double>(elapsed) *
                                      vk.survey.properties.limits.timestampPeriod);
  };
  for (std::size_t i = 0; i < program_.steps.size(); ++i) {
    const kit::Step& step = program_.steps[i];
    const bp_profile_span span{sizeof span, step.node, nanoseconds(ticks[0], ticks[i]),
                               nanoseconds(ticks[i], ticks[i + 1]), step.label.c_str()};
    report(user, &span);
  }
}

}  // namespace backplane::vulkan
