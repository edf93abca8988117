#include "device/plan.hpp"

#include <chrono>

namespace backplane::cpu {

using Clock = std::chrono::steady_clock;

struct Runner::Job {
  Runner& runner;
  const Program& program;
  std::uint64_t* ends;
  Clock::time_point start;
};

Runner::Runner(Resources& resources) : resources_(resources), shares_(resources.host.threads) {}

void Runner::bind(const Program& program, const bp_plugin_binding* inputs,
                  const bp_plugin_binding* outputs) {
  if (!scratch_ || scratch_->bytes() < program.scratch_bytes()) {
    scratch_.emplace(resources_.ledger, kit::Ledger::Use::scratch, program.scratch_bytes());
  }
  addresses_.clear();
  for (const Place& place : program.places) {
    switch (place.kind) {
      case Place::Kind::scratch: addresses_.push_back(scratch_->data() + place.position); break;
      case Place::Kind::input: addresses_.push_back(kit::address_of(inputs[place.position])); break;
      case Place::Kind::output:
        addresses_.push_back(kit::address_of(outputs[place.position]));
        break;
      case Place::Kind::fixed: addresses_.push_back(place.address); break;
    }
  }
}

void Runner::run(const Program& program, const bp_plugin_binding* inputs,
                 const bp_plugin_binding* outputs, std::uint64_t* ends) {
  cancelled_ = false;
  bind(program, inputs, outputs);
  for (Share& share : shares_) share.taken[0].store(0, std::memory_order_relaxed);
  Job job{*this, program, ends, ends != nullptr ? Clock::now() : Clock::time_point()};
  const auto task = [](void* user, const bp_team* team) {
    const Job& shared = *static_cast<const Job*>(user);
    shared.runner.work(shared, *team);
  };
  resources_.host.run_team(resources_.host.context, program.threads, task, &job);
  if (cancelled_) fail(BP_CANCELLED, "the run was cancelled");
}

void Runner::work(const Job& job, const bp_team& team) noexcept {
  const Program& program = job.program;
  const Frame frame{addresses_.data(),
                    scratch_->data() + program.arena_bytes + team.rank * program.workspace_bytes};
  int turn = 0;
  bool caller_worked_alone = false;
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    const Step& step = program.steps[index];
    if (step.items > 1 && team.members > 1) {
      if (std::exchange(caller_worked_alone, false)) team.barrier(&team);
      work_together(step, frame, team, turn);
      turn = 1 - turn;
      team.barrier(&team);
    } else {
      caller_worked_alone = true;
      if (team.rank != 0) continue;
      for (Index item = 0; item < step.items && !is_cancelled(); ++item) step.body(frame, item);
    }
    if (job.ends != nullptr && team.rank == 0) {
      job.ends[index] = std::chrono::nanoseconds(Clock::now() - job.start).count();
    }
  }
}

// Each member starts on its own share, whose data the last step tends to have left in its cache,
// and then helps the others with theirs.
void Runner::work_together(const Step& step, const Frame& frame, const bp_team& team,
                           int turn) noexcept {
  constexpr auto relaxed = std::memory_order_relaxed;
  shares_[team.rank].taken[1 - turn].store(0, relaxed);
  for (std::uint32_t offset = 0; offset < team.members; ++offset) {
    const std::uint32_t owner = (team.rank + offset) % team.members;
    const Range items = share(step.items, team.members, owner);
    std::atomic<Index>& taken = shares_[owner].taken[turn];
    while (items.size() > 0 && taken.load(relaxed) < items.size() && !is_cancelled()) {
      const Index item = items.begin + taken.fetch_add(1, relaxed);
      if (item < items.end) step.body(frame, item);
    }
  }
}

bp_ticket Plan::run(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs) {
  runner_.run(program_, inputs, outputs, nullptr);
  return runner_.next_ticket();
}

void Plan::profile(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs,
                   bp_profile_callback report, void* user) {
  std::vector<std::uint64_t> ends(program_.steps.size());
  runner_.run(program_, inputs, outputs, ends.data());
  std::uint64_t start = 0;
  for (std::size_t index = 0; index < ends.size(); ++index) {
    const Step& step = program_.steps[index];
    const bp_profile_span span{sizeof span, step.node, start, ends[index] - start, step.label};
    report(user, &span);
    start = ends[index];
  }
}

}  // namespace backplane::cpu
