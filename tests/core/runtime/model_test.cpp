// Random calls, valid and invalid, from several threads, with each status checked against a model.
// All threads share all handles. The model keeps, for each handle, whether a release has begun and
// whether one has ended, so it allows two statuses only where two calls really overlapped.
#include <backplane/host/object.h>

#include <deque>
#include <mutex>
#include <random>
#include <set>

#include "rig.hpp"

namespace backplane::testing {
namespace {

// Nothing orders one queue's work with another's, so each has a lane of its own in every buffer.
constexpr std::uint64_t lane_bytes = 32;
constexpr std::uint64_t lanes = 256;

enum class Sort { device, queue, buffer, constant, plan, loan };

struct Event {
  std::atomic<bool> begun{false};
  std::atomic<bool> ended{false};
};

struct Entry {
  Entry(bp_handle value, Sort of, int on, std::uint64_t size)
      : handle(value), sort(of), device(on), bytes(size) {}

  bp_handle handle;
  Sort sort;
  int device;
  std::uint64_t bytes;  ///< A size; for a queue or a plan, where its lane starts.
  Event release;
  std::atomic<int> successful_releases{0};
};

struct World {
  Entry& add(bp_handle handle, Sort sort, int device, std::uint64_t bytes = 0) {
    const std::lock_guard lock(mutex);
    return entries.emplace_back(handle, sort, device, bytes);
  }

  Runtime runtime;
  Graph graph = add_constant_graph(4);
  Event shutdown = {};
  std::atomic<std::uint64_t> queues = 0;
  std::mutex mutex = {};
  std::deque<Entry> entries = {};
  std::array<std::atomic<int>, BP_FAILED + 1> seen = {};
};

class Caller {
 public:
  Caller(World& world, unsigned seed) : world_(world), random_(seed) {}

  void step() {
    used_.clear();
    certain_.clear();
    if (world_.shutdown.ended) certain_.insert(BP_SHUT_DOWN);
    switch (random_() % 12) {
      case 0: return random_() % 8 == 0 ? open() : make_queue();
      case 1:
      case 2: return allocate();
      case 3: return make_constant();
      case 4: return prepare();
      case 5: return lend();
      case 6: return wait();
      case 7: return copy();
      case 8: return release();
      default: return run();
    }
  }

  void open() {
    bp_device device = 0;
    if (judge(bp_device_open(world_.runtime.handle(), "auto", nullptr, &device))) {
      world_.add(device, Sort::device, static_cast<int>(device & 0x7FFFFFFF));
    }
  }

 private:
  /// Mostly a live handle of that sort on the device of the call's first, and now and then any.
  Entry& pick(Sort sort) {
    const std::lock_guard lock(world_.mutex);
    Entry* entry = &world_.entries[random_() % world_.entries.size()];
    for (int tries = random_() % 10 == 0 ? 0 : 200; tries > 0; --tries) {
      if (entry->sort == sort && !entry->release.begun &&
          (used_.empty() || entry->device == used_[0]->device)) {
        break;
      }
      entry = &world_.entries[random_() % world_.entries.size()];
    }
    if (entry->sort != sort || entry->release.ended) certain_.insert(BP_INVALID_HANDLE);
    demand(used_.empty() || entry->device == used_[0]->device);
    used_.push_back(entry);
    return *entry;
  }

  void demand(bool holds) {
    if (!holds) certain_.insert(BP_INVALID_ARGUMENT);
  }

  /// Of several faults, a call may report any.
  bool judge(bp_status status) {
    std::set<bp_status> allowed = certain_.empty() ? std::set<bp_status>{BP_OK} : certain_;
    if (world_.shutdown.begun) allowed.insert(BP_SHUT_DOWN);
    for (const Entry* entry : used_) {
      if (entry->release.begun) allowed.insert(BP_INVALID_HANDLE);
    }
    EXPECT_THAT(allowed, ::testing::Contains(status)) << bp_last_error();
    ++world_.seen.at(status);
    return status == BP_OK;
  }

  template <class Function, class... Arguments>
  void make(Sort sort, std::uint64_t bytes, Function function, Arguments... arguments) {
    bp_handle handle = 1;
    if (judge(function(arguments..., &handle))) {
      world_.add(handle, sort, used_[0]->device, bytes);
    } else {
      EXPECT_EQ(handle, 0U);
    }
  }

  void make_queue() {
    make(Sort::queue, world_.queues++ * lane_bytes, bp_queue_create, pick(Sort::device).handle);
  }

  void allocate() {
    const std::uint64_t bytes = random_() % 4 == 0 ? random_() % 8 * 8 : lanes * lane_bytes;
    make(Sort::buffer, bytes, bp_buffer_allocate, pick(Sort::device).handle, BP_MEMORY_DEVICE,
         bytes);
  }

  void make_constant() {
    const bp_tensor_type type{BP_F32, 1, {random_() % 5 == 0 ? 3 : 4}};
    const float values[4] = {};
    const std::uint64_t bytes = random_() % 5 == 0 ? 12 : 16;
    demand(bytes == type.shape[0] * sizeof(float));
    make(Sort::constant, bytes, bp_constant_create, pick(Sort::device).handle, &type, values,
         bytes);
  }

  void prepare() {
    const Entry& queue = pick(Sort::queue);
    const Entry& constant = pick(Sort::constant);
    demand(constant.bytes == 16);
    make(Sort::plan, queue.bytes, bp_plan_create, queue.handle, world_.graph.handle(),
         &constant.handle, 1);
  }

  void lend() {
    void* address = nullptr;
    make(Sort::loan, 0, bp_buffer_lend, pick(Sort::buffer).handle, BP_MEMORY_DEVICE, &address);
  }

  void wait() { judge(bp_queue_wait(pick(Sort::queue).handle, BP_ALL_WORK, BP_FOREVER)); }

  /// A source and a target of 16 bytes each.
  std::array<bp_binding, 2> places() {
    const std::uint64_t lane = used_[0]->bytes;
    std::array<bp_binding, 2> ends{};
    for (bp_binding& end : ends) {
      const Entry& buffer = pick(Sort::buffer);
      end = {buffer.handle, lane + random_() % 3 * 8};
      demand(end.offset + 16 <= buffer.bytes);
    }
    demand(ends[0].buffer != ends[1].buffer || ends[0].offset + 16 <= ends[1].offset ||
           ends[1].offset + 16 <= ends[0].offset);
    return ends;
  }

  void copy() {
    const bp_queue queue = pick(Sort::queue).handle;
    const auto [from, to] = places();
    judge(bp_queue_copy(queue, to.buffer, to.offset, from.buffer, from.offset, 16, nullptr));
  }

  void run() {
    const bp_plan plan = pick(Sort::plan).handle;
    const auto [x, y] = places();
    judge(bp_plan_run(plan, &x, 1, &y, 1, nullptr));
  }

  void release() {
    Entry& entry = pick(static_cast<Sort>(random_() % 20 == 0 ? 0 : 1 + random_() % 5));
    entry.release.begun = true;
    const bp_status status = bp_release(entry.handle);
    entry.release.ended = true;
    EXPECT_THAT(status, ::testing::AnyOf(BP_OK, BP_INVALID_HANDLE));
    if (status == BP_OK) ++entry.successful_releases;
  }

  World& world_;
  std::mt19937 random_;
  std::vector<Entry*> used_;
  std::set<bp_status> certain_;  ///< The faults that the call has, whatever other threads do.
};

using RandomCallsOn = EachPlugin;
FOR_EACH_PLUGIN(RandomCallsOn);

TEST_P(RandomCallsOn, GiveTheStatusesOfTheModel) {
  constexpr int threads = 4;
  constexpr int steps = 500;
  vendor().delay_us = 20;
  for (unsigned seed = 0; seed < 3; ++seed) {
    World world{make_runtime()};
    for (int i = 0; i < 2; ++i) Caller(world, seed).open();
    {
      std::vector<std::jthread> callers;
      for (unsigned t = 0; t < threads; ++t) {
        callers.emplace_back([&, t] {
          Caller caller(world, seed * threads + t);
          for (int i = 0; i < steps; ++i) {
            caller.step();
            if (t != 0 || i != steps - 20) continue;
            world.shutdown.begun = true;
            world.runtime.shutdown();
            world.shutdown.ended = true;
          }
        });
      }
    }
    for (const Entry& entry : world.entries) {
      EXPECT_EQ(entry.successful_releases, entry.release.begun ? 1 : 0);
      EXPECT_EQ(bp_release(entry.handle), entry.release.begun ? BP_INVALID_HANDLE : BP_OK);
    }
    for (const bp_status status : {BP_OK, BP_INVALID_ARGUMENT, BP_INVALID_HANDLE, BP_SHUT_DOWN}) {
      EXPECT_GT(world.seen[status], 0) << bp_status_name(status);
    }
  }
}

}  // namespace
}  // namespace backplane::testing
