// The promises of <backplane/abi/table.h> and <backplane/abi/extensions.h> that are not about the
// values of one operator.
#include <cfenv>
#include <cfloat>
#include <future>

#include "conformance/case.hpp"
#include "conformance/placement.hpp"
#include "platform/resources.hpp"

namespace backplane::conformance {
namespace {

using reference::Bytes;

template <class... Parts>
void expect(bool holds, const Parts&... complaint) {
  if (!holds) throw Error(BP_FAILED, concat(complaint...));
}

void need(const Device& device, std::uint32_t feature, const char* extension) {
  if (!device.has(feature)) throw Declined{concat("it has no ", extension, " extension")};
}

template <class Call>
void expect_out_of_memory(const char* what, Call call) {
  const bp_status status = capture_status(call, [](const char*) {});
  expect(status == BP_OUT_OF_MEMORY, what, " gave ", bp_status_name(status),
         ", expected BP_OUT_OF_MEMORY");
}

/// Some problem that the plugin accepts, with its solution.
struct Work {
  Problem problem;
  std::vector<Tensor> solution;
};

Work find_work(Subject& subject, std::uint64_t seed) {
  subject.set_stage("looking for a graph that the device accepts");
  for (const std::vector<Recipe>& recipes : {graph_recipes(), operator_recipes()}) {
    for (const Recipe& recipe : recipes) {
      Problem problem = recipe.make(seed, subject.device());
      if (!problem.declined_by(subject.device()).empty()) continue;
      subject.set_graph(problem.listing());
      subject.set_stage("");
      std::vector<Tensor> solution = problem.solve();
      return {std::move(problem), std::move(solution)};
    }
  }
  fail(BP_FAILED, "the plugin accepts no operator");
}

/// The work, ready to run on a queue of its own.
struct Job {
  Job(const Device& device, const Work& work)
      : Job(device, work, create_constants(device, work.problem)) {}
  Job(const Device& device, const Work& work, const std::vector<Constant>& constants)
      : queue(device.create_queue()),
        plan(prepare(queue, work.problem, constants)),
        placement(device, work.problem, work.solution) {}

  bp_ticket start() {
    placement.load(queue);
    return placement.run(plan);
  }
  void run() {
    start();
    placement.verify(queue);
  }

  Queue queue;
  Plan plan;
  Placement placement;
};

/// A runtime and a device apart from the subject's.
struct Host {
  explicit Host(const Target& target)
      : runtime(target.runtime), device(runtime.open(target.request, target.device)) {}

  Runtime runtime;
  Device device;
};

void copies(Subject& subject, const Work& /*work*/) {
  const Device& device = subject.device();
  const Queue& queue = subject.queue();
  Random random(0, "copies");
  for (const std::size_t size : {1U, 63U, 4097U, 3'000'001U}) {
    subject.set_stage(concat("copying ", size, " bytes at odd offsets"));
    Bytes data(size), expected(size + 16, std::byte{7});
    for (std::byte& byte : data) byte = static_cast<std::byte>(random.bits());
    std::ranges::copy(data, expected.begin() + 5);
    const bool pinned = device.has(BP_FEATURE_HOST_BUFFERS);
    const Buffer first = device.allocate(size + 3), last = device.allocate(size + 16);
    const Buffer middle = device.allocate(size + 1, pinned ? BP_MEMORY_HOST : BP_MEMORY_DEVICE);
    queue.write(last, Bytes(size + 16, std::byte{7}));
    queue.write(first.at(3), data);
    std::ranges::fill(data, std::byte{});
    queue.copy(middle.at(1), first.at(3), size);
    queue.copy(last.at(5), middle.at(1), size);
    expect(queue.read<std::byte>(last) == expected, "the bytes that came back are not those sent");
  }
}

void allocation(Subject& subject, const Work& work) {
  const Device& device = subject.device();
  if (device.has(BP_FEATURE_HOST_MEMORY)) {
    for (const std::uint64_t bytes : {1U, 24U, 100U, 1000U, 5000U, 1U << 20}) {
      const auto address = reinterpret_cast<std::uintptr_t>(device.allocate(bytes).lend().data());
      expect(address % 64 == 0, "a buffer of ", bytes, " bytes is not aligned to 64");
    }
  }
  // More than any device has, yet not so much that the core refuses it by itself.
  constexpr std::uint64_t too_much = (std::uint64_t{1} << 48) + 64;
  expect_out_of_memory("allocating 256 TiB", [&] { device.allocate(too_much); });
  subject.set_stage("running after a failed allocation");
  Job(device, work).run();
}

void tickets(Subject& subject, const Work& work) {
  Job job(subject.device(), work);
  bp_ticket last = 0;
  for (int i = 0; i < 20; ++i) {
    const bp_ticket ticket = job.start();
    expect(ticket > last, "ticket ", ticket, " came after ticket ", last);
    last = ticket;
  }
  while (!job.queue.wait(last, std::chrono::microseconds(100))) {
  }
  expect(job.queue.wait(last, {}) && job.queue.wait(1, {}), "a ticket that had passed timed out");
  job.placement.verify(job.queue);
}

void concurrent_queues(Subject& subject, const Work& work) {
  const Device& device = subject.device();
  const std::vector<Constant> constants = create_constants(device, work.problem);
  std::vector<std::future<void>> threads;
  threads.reserve(4);
  while (threads.size() < 4) {
    threads.push_back(std::async(std::launch::async, [&] {
      Job job(device, work, constants);
      for (int i = 0; i < 8; ++i) job.run();
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

void queue_order(Subject& subject, const Work& work) {
  Job job(subject.device(), work);
  for (int i = 0; i < 4; ++i) {
    subject.queue().wait_for(job.queue, job.start());
    job.placement.verify(subject.queue());
  }
}

void early_release(Subject& subject, const Work& work) {
  const Device& device = subject.device();
  Job kept(device, work);
  for (int i = 0; i < 4; ++i) Job(device, work).start();
  kept.start();
  kept.plan.reset();
  kept.placement.verify(kept.queue);
}

void float_mode(Subject& subject, const Work& work) {
  Job(subject.device(), work).run();
  const volatile float smallest = FLT_MIN;
  const volatile float half = smallest / 2;
  expect(half > 0 && std::fegetround() == FE_TONEAREST,
         "the caller's floating-point mode was left changed");
}

void memory_accounting(Subject& subject, const Work& work) {
  need(subject.device(), BP_FEATURE_MEMORY_CONTROL, "memory-control");
  const Host host(subject.target());
  const Device& device = host.device;
  {
    Job job(device, work);
    job.run();
    expect(device.memory().buffers > 0, "the statistics count no buffers");
    subject.set_stage("running after a trim");
    device.trim();
    job.run();
  }
  subject.set_stage("releasing everything and trimming");
  device.trim();
  const bp_memory_stats left = device.memory();
  expect(left.buffers + left.constants + left.scratch == 0, "still counted: ", left.buffers,
         " bytes of buffers, ", left.constants, " of constants and ", left.scratch, " of scratch");
}

void memory_limit(Subject& subject, const Work& work) {
  need(subject.device(), BP_FEATURE_MEMORY_CONTROL, "memory-control");
  Target target = subject.target();
  target.device.memory_limit = 256U << 20;
  const Host host(target);
  Buffer most = host.device.allocate(160U << 20);
  expect_out_of_memory("passing the limit", [&] { host.device.allocate(160U << 20); });
  most.reset();
  subject.set_stage("running within the limit");
  Job(host.device, work).run();
}

void cancellation(Subject& subject, const Work& work) {
  need(subject.device(), BP_FEATURE_CANCEL, "cancel");
  Job job(subject.device(), work);
  job.start();
  job.queue.cancel();
  const bp_status status = bp_queue_wait(job.queue.handle(), BP_ALL_WORK, BP_FOREVER);
  if (status != BP_CANCELLED) check(status);
  subject.set_stage("running after a cancellation");
  job.run();
}

void profile(Subject& subject, const Work& work) {
  need(subject.device(), BP_FEATURE_PROFILE, "profile");
  Job job(subject.device(), work);
  job.placement.load(job.queue);
  expect(!job.plan.profile(job.placement.inputs(), job.placement.outputs()).empty(),
         "a profiled run reported no step");
  job.placement.verify(job.queue);
}

void two_runtimes(Subject& subject, const Work& work) {
  Job first(subject.device(), work);
  first.run();
  const Host host(subject.target());
  Job second(host.device, work);
  second.run();
  subject.set_stage("shutting a second runtime down with work in flight");
  second.start();
  host.runtime.shutdown();
  subject.set_stage("running in the first runtime after that");
  first.run();
}

void reload(Subject& subject, const Work& work) {
  const bool is_cpu = std::string_view(subject.device().info().family) == "cpu";
  subject.close();
  Target target = subject.target();
  target.runtime.load_in_place = true;
  const auto cycle = [&] {
    const Host host(target);
    Job(host.device, work).run();
    host.runtime.shutdown();
  };
  // Vendor libraries keep what they take the first time.
  cycle();
  const std::size_t threads = core::thread_count(), files = core::descriptor_count();
  constexpr int cycles = 3;
  for (int i = 0; i < cycles; ++i) cycle();
  expect(core::thread_count() < threads + cycles, "each load leaves a thread behind");
  expect(core::descriptor_count() < files + cycles, "each load leaves a file open");
  expect(!is_cpu || !core::is_loaded(target.runtime.plugin_paths[0].c_str()),
         "the plugin stays mapped after a shutdown; look for unique symbols, -z nodelete, and "
         "thread-local objects with destructors");
}

void self_test(Subject& subject) {
  Target target = subject.target();
  target.runtime.skip_trials = false;
  const Runtime runtime(target.runtime);
  runtime.rescan();  // A trial that passed in an earlier process then counts for nothing.
  runtime.open(target.request, target.device);
}

}  // namespace

std::vector<Case> lifecycle_cases(std::uint64_t seed) {
  const struct {
    const char* name;
    void (*run)(Subject&, const Work&);
  } checks[] = {
      {"copies", copies},
      {"allocation", allocation},
      {"tickets", tickets},
      {"concurrent_queues", concurrent_queues},
      {"queue_order", queue_order},
      {"early_release", early_release},
      {"float_mode", float_mode},
      {"memory_accounting", memory_accounting},
      {"memory_limit", memory_limit},
      {"cancellation", cancellation},
      {"profile", profile},
      {"two_runtimes", two_runtimes},
      {"reload", reload},
  };
  std::vector<Case> cases{{"lifecycle/self_test", self_test}};
  for (const auto& each : checks) {
    cases.push_back({concat("lifecycle/", each.name), [run = each.run, seed](Subject& subject) {
                       run(subject, find_work(subject, seed));
                     }});
  }
  return cases;
}

}  // namespace backplane::conformance
