// What compiled hosts and plugins depend on. No number here may change, but the size of a struct
// that grows. Its old size must then go on working: see first_size in boundary.hpp, and the
// loader's table.cpp.
#include <backplane/abi/extensions.h>
#include <backplane/train.h>
#include <gtest/gtest.h>

#include <string>

// Taking the address needs today's headers and libraries to have the function, and the frozen
// declaration then conflicts with any other type.
#define FUNCTION(name, ...)                   \
  auto* volatile address_of_##name = &(name); \
  __VA_ARGS__;
#include "promises.inc"

namespace {

#define AT(field, offset) \
  Field { #field, offsetof(Struct, field), offset }
#define STRUCT(type, size, ...)                                    \
  {                                                                \
    using Struct = type;                                           \
    expect(#type, {{"its end", sizeof(type), size}, __VA_ARGS__}); \
  }

struct Field {
  const char* name;
  std::size_t found, promised;
};

void expect(const char* type, std::initializer_list<Field> fields) {
  for (const Field& field : fields) {
    EXPECT_EQ(field.found, field.promised) << type << ", " << field.name;
  }
}

TEST(Compatibility, EveryFieldOfEveryStructStaysInItsPlace) {
  STRUCT(bp_tensor_type, 72, AT(element, 0), AT(rank, 4), AT(shape, 8));
  STRUCT(bp_memory_stats, 48, AT(size, 0), AT(reserved, 4), AT(buffers, 8), AT(constants, 16),
         AT(scratch, 24), AT(peak, 32), AT(limit, 40));
  STRUCT(bp_profile_span, 32, AT(size, 0), AT(node, 4), AT(start_ns, 8), AT(duration_ns, 16),
         AT(label, 24));
  STRUCT(bp_array, 16, AT(data, 0), AT(count, 8), AT(stride, 12));
  STRUCT(bp_range, 8, AT(first, 0), AT(count, 4));
  STRUCT(bp_tensor, 80, AT(type, 0), AT(producer, 72), AT(constant, 76));
  STRUCT(bp_node, 28, AT(op, 0), AT(inputs, 4), AT(outputs, 12), AT(attributes, 20));
  STRUCT(bp_attribute, 16, AT(key, 0), AT(is_real, 4), AT(values, 8));
  STRUCT(bp_output, 8, AT(tensor, 0), AT(replaces, 4));
  STRUCT(bp_graph, 152, AT(size, 0), AT(precision, 4), AT(tensors, 8), AT(nodes, 24),
         AT(attributes, 40), AT(operands, 56), AT(integers, 72), AT(reals, 88), AT(inputs, 104),
         AT(constants, 120), AT(outputs, 136));
  STRUCT(bp_verdict, 192, AT(accepted, 0), AT(reason, 4));
  STRUCT(bp_setting, 24, AT(key, 0), AT(count, 4), AT(integers, 8), AT(reals, 16));
  STRUCT(bp_device_options, 32, AT(size, 0), AT(flags, 4), AT(memory_limit, 8),
         AT(cache_directory, 16), AT(deadline_ms, 24));
  STRUCT(bp_device_info, 360, AT(size, 0), AT(index, 4), AT(features, 8), AT(threads, 12),
         AT(memory, 16), AT(id, 24), AT(plugin, 104), AT(family, 168), AT(name, 232));
  STRUCT(bp_binding, 16, AT(buffer, 0), AT(offset, 8));
  STRUCT(bp_runtime_options, 64, AT(size, 0), AT(flags, 4), AT(plugin_paths, 8),
         AT(plugin_path_count, 16), AT(library_path_count, 20), AT(library_paths, 24),
         AT(threads, 32), AT(trial_timeout_ms, 36), AT(log, 40), AT(log_user, 48),
         AT(log_level, 56), AT(reserved, 60));
  STRUCT(bp_port, 152, AT(name, 0), AT(element, 8), AT(rank, 12), AT(shape, 16), AT(symbols, 80),
         AT(flags, 144), AT(reserved, 148));
  STRUCT(bp_result, 88, AT(type, 0), AT(owner, 72), AT(data, 80));
  STRUCT(bp_session_options, 16, AT(size, 0), AT(flags, 4), AT(precision, 8), AT(plan_limit, 12));
  STRUCT(bp_argument, 112, AT(name, 0), AT(type, 8), AT(data, 80), AT(bytes, 88), AT(place, 96));
  STRUCT(bp_run_options, 32, AT(size, 0), AT(flags, 4), AT(output_names, 8),
         AT(output_name_count, 16), AT(reserved, 20), AT(stream, 24));
  STRUCT(bp_step, 72, AT(size, 0), AT(reserved, 4), AT(node, 8), AT(node_type, 16), AT(label, 24),
         AT(device, 32), AT(reason, 40), AT(flops, 48), AT(start_ns, 56), AT(duration_ns, 64));
  STRUCT(bp_network, 40, AT(size, 0), AT(input_count, 4), AT(inputs, 8), AT(forward, 16),
         AT(user, 24), AT(release, 32));
  STRUCT(bp_trainer_options, 128, AT(size, 0), AT(precision, 4), AT(loss, 8), AT(optimizer, 12),
         AT(rate, 16), AT(weight_decay, 24), AT(momentum, 32), AT(beta2, 40), AT(epsilon, 48),
         AT(seed, 56), AT(frozen, 64), AT(frozen_count, 72), AT(flags, 76), AT(output_name, 80),
         AT(trained, 88), AT(trained_count, 96), AT(reserved, 100), AT(class_weights, 104),
         AT(class_weight_count, 112), AT(max_gradient_norm, 120));
  STRUCT(bp_trainer_info, 40, AT(size, 0), AT(weight_count, 4), AT(trainable_elements, 8),
         AT(steps, 16), AT(rate, 24), AT(loss_scale, 32));
  STRUCT(bp_weight_info, 88, AT(size, 0), AT(trainable, 4), AT(name, 8), AT(type, 16));
  STRUCT(bp_error, 1024, AT(text, 0));
  STRUCT(bp_team, 32, AT(size, 0), AT(rank, 4), AT(members, 8), AT(barrier, 16), AT(context, 24));
  STRUCT(bp_host_services, 48, AT(size, 0), AT(abi_minor, 4), AT(context, 8), AT(threads, 16),
         AT(log, 24), AT(parallel_for, 32), AT(run_team, 40));
  STRUCT(bp_device_description, 144, AT(size, 0), AT(traits, 4), AT(memory, 8), AT(name, 16));
  STRUCT(bp_device_config, 32, AT(size, 0), AT(index, 4), AT(memory_limit, 8), AT(tune, 16),
         AT(cache_directory, 24));
  STRUCT(bp_plugin_binding, 16, AT(buffer, 0), AT(offset, 8));
  STRUCT(bp_copy, 64, AT(size, 0), AT(bytes, 8), AT(target, 16), AT(source, 32),
         AT(host_target, 48), AT(host_source, 56));
  STRUCT(bp_plugin_table, 176, AT(size, 0), AT(abi_major, 4), AT(abi_minor, 6), AT(name, 8),
         AT(version, 16), AT(start, 24), AT(stop, 32), AT(self_test, 40), AT(list_devices, 48),
         AT(open_device, 56), AT(close_device, 64), AT(open_queue, 72), AT(close_queue, 80),
         AT(wait, 88), AT(allocate, 96), AT(free, 104), AT(copy, 112), AT(create_constant, 120),
         AT(release_constant, 128), AT(supports, 136), AT(prepare, 144), AT(run, 152),
         AT(release_plan, 160), AT(find_extension, 168));
  STRUCT(bp_host_memory_extension, 32, AT(size, 0), AT(allocate, 8), AT(wrap, 16), AT(address, 24));
  STRUCT(bp_device_memory_extension, 24, AT(size, 0), AT(wrap, 8), AT(address, 16));
  STRUCT(bp_streams_extension, 32, AT(size, 0), AT(open_queue, 8), AT(follow, 16), AT(lead, 24));
  STRUCT(bp_events_extension, 16, AT(size, 0), AT(wait_for, 8));
  STRUCT(bp_memory_control_extension, 32, AT(size, 0), AT(stats, 8), AT(trim, 16),
         AT(plan_scratch, 24));
  STRUCT(bp_cancel_extension, 16, AT(size, 0), AT(cancel, 8));
  STRUCT(bp_profile_extension, 16, AT(size, 0), AT(profile, 8));
}

TEST(Compatibility, TheHeadersAndTheLibraryAgreeOnTheVersion) {
  EXPECT_EQ(address_of_bp_version_number(), BP_VERSION);
  EXPECT_EQ(bp_version(), std::to_string(BP_VERSION / 10000) + "." +
                              std::to_string(BP_VERSION / 100 % 100) + "." +
                              std::to_string(BP_VERSION % 100));
}

}  // namespace
