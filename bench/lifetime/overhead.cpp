// backplane_overhead CPU_PLUGIN: what the host API's checks cost on the smallest possible run, and
// whether threads on separate queues slow each other down. All sides are timed in turns.
#include <dlfcn.h>

#include <algorithm>
#include <backplane/host/operators.hpp>
#include <backplane/host/runtime.hpp>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <thread>

#include "runtime/services.hpp"

namespace {

using namespace backplane;

constexpr int rounds = 201;
constexpr int calls = 20000;
constexpr std::uint64_t bytes = 16 * sizeof(float);

Graph add_graph() {
  Graph graph;
  const Value a = graph.input({BP_F32, {16}});
  graph.output(a + graph.input({BP_F32, {16}}));
  return graph;
}

class ThroughTheApi {
 public:
  explicit ThroughTheApi(const Device& device) : plan_(device.create_queue().prepare(add_graph())) {
    for (int i = 0; i < 3; ++i) {
      buffers_[i] = device.allocate(4096);  // No cache line is shared with another thread's.
      std::fill_n(buffers_[i].lend().data<float>(), 16, 1.0F);
      edges_[i] = buffers_[i];
    }
  }
  void operator()() const { check(bp_plan_run(plan_.handle(), edges_, 2, edges_ + 2, 1, nullptr)); }

 private:
  Plan plan_;
  Buffer buffers_[3];
  bp_binding edges_[3] = {};
};

/// The same run with no core in between. It lasts as long as the process.
class Directly {
 public:
  explicit Directly(const char* file) {
    void* library = dlopen(file, RTLD_NOW);
    if (library == nullptr) fail(BP_BAD_FILE, dlerror());
    table_ = reinterpret_cast<bp_plugin_entry>(dlsym(library, BP_PLUGIN_ENTRY_NAME))();
    const bp_device_config config{sizeof config, 0, 0, 0, nullptr};
    const Graph graph = add_graph();
    const bp_graph data = graph.data();
    const float ones[16] = {1};
    bp_plugin* plugin = nullptr;
    bp_plugin_device* device = nullptr;
    bp_plugin_queue* queue = nullptr;
    require(table_->start(&services_.table(), &plugin, &error_));
    require(table_->open_device(plugin, &config, &device, &error_));
    require(table_->open_queue(device, &queue, &error_));
    require(table_->prepare(queue, &data, nullptr, &plan_, &error_));
    for (bp_plugin_binding& edge : edges_) {
      require(table_->allocate(device, 4096, &edge.buffer, &error_));
      const bp_copy copy{sizeof copy, bytes, edge, {}, nullptr, ones};
      require(table_->copy(queue, &copy, &ticket_, &error_));
    }
  }
  void operator()() { require(table_->run(plan_, edges_, edges_ + 2, &ticket_, &error_)); }

 private:
  void require(bp_status status) const {
    if (status != BP_OK) fail(status, error_.text);
  }

  core::Services services_{{}};
  const bp_plugin_table* table_;
  bp_plugin_plan* plan_ = nullptr;
  bp_plugin_binding edges_[3] = {};
  bp_ticket ticket_ = 0;
  bp_error error_{};
};

template <class Call>
double nanoseconds(Call&& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
             .count() /
         calls;
}

/// The slower one's time, when both call at once.
template <class Call>
double side_by_side(Call& mine, Call& theirs) {
  std::barrier start(2);
  double other = 0;
  std::thread partner([&] {
    start.arrive_and_wait();
    other = nanoseconds(theirs);
  });
  start.arrive_and_wait();
  const double own = nanoseconds(mine);
  partner.join();
  return std::max(own, other);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void measure(const char* plugin) {
  const Device device = Runtime({.plugin_paths = {plugin}}).open();
  const ThroughTheApi api(device);
  const ThroughTheApi second_queue(device);
  const ThroughTheApi second_runtime(Runtime({.plugin_paths = {plugin}}).open());
  Directly direct(plugin);
  std::mutex mutex;
  std::vector<double> locks, directs, apis, shared, apart;
  for (int round = 0; round < rounds; ++round) {
    // These come first: the C library's mutexes skip their atomics until a thread has started.
    shared.push_back(side_by_side(api, second_queue));
    apart.push_back(side_by_side(api, second_runtime));
    locks.push_back(nanoseconds([&] { const std::lock_guard lock(mutex); }));
    directs.push_back(nanoseconds(direct));
    apis.push_back(nanoseconds(api));
  }
  std::printf("a mutex lock and unlock        %6.1f ns\n", median(locks));
  std::printf("the plugin, called directly    %6.1f ns\n", median(directs));
  std::printf("through the host API           %6.1f ns: %.2f mutex pairs more (target: 4)\n",
              median(apis), (median(apis) - median(directs)) / median(locks));
  std::printf("two threads, one device        %6.1f ns: %.2f times one thread\n", median(shared),
              median(shared) / median(apis));
  std::printf("two threads, a runtime each    %6.1f ns\n", median(apart));
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) {
    std::fputs("usage: backplane_overhead CPU_PLUGIN\n", stderr);
    return 2;
  }
  const auto report = [](const char* text) { std::fprintf(stderr, "%s\n", text); };
  return capture_status([&] { measure(arguments[1]); }, report) == BP_OK ? 0 : 1;
}
