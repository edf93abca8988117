#include "loader/helper.hpp"

#include <algorithm>

#include "platform/system.hpp"
#include "probe/wire.hpp"
#include "runtime/services.hpp"

namespace backplane::core {

std::string Helper::Silence::describe(std::string_view during) const {
  const std::string words = join(split(output, '\n'), " / ");
  return concat("the helper process ", what, ' ', during,
                words.empty() ? "" : concat(", after printing \"", words, '"'));
}

Message Helper::ask(const Message& question, int descriptor) {
  if (in_process()) return answer_probe(question).value();
  if (!process_) start();
  const Deadline asked = Deadline::clock::now();
  process_->channel().send(question, descriptor);
  Message answer = await(timeout_);
  if (services_.logs(BP_LOG_DEBUG)) {
    const std::chrono::nanoseconds spent = Deadline::clock::now() - asked;
    services_.log(BP_LOG_DEBUG, concat("the helper took ", spent.count() / 1'000'000, " ms for ",
                                       join(question, " ")));
  }
  return answer;
}

std::unique_ptr<ChildProcess> Helper::send_away() {
  if (process_) process_->let_go();
  return std::move(process_);
}

void Helper::start() {
  // A deadline that was shortened for plugins is not to fail the helper on a busy machine.
  constexpr std::chrono::milliseconds time_to_start = std::chrono::seconds(10);
  std::string found;
  try {
    process_ = std::make_unique<ChildProcess>(program_, trial_mode);
    if (await(std::max(timeout_, time_to_start)) == Message{greeting}) return;
    found = program_ + ", which is another program";
  } catch (const Silence& silence) {
    found = concat(program_, ": ", silence.describe("as it started"));
  } catch (const Error& error) {
    found = error.what();
  }
  dismiss();
  refuse(Code::helper_failed, "the helper program of Backplane " BACKPLANE_VERSION, found);
}

Message Helper::await(std::chrono::milliseconds timeout) {
  const Deadline deadline = Deadline::clock::now() + timeout;
  if (std::optional<Message> answer = process_->receive(deadline)) return std::move(*answer);
  const bool timed_out = Deadline::clock::now() >= deadline;
  ChildProcess::Ending ending = process_->end();
  dismiss();
  if (timed_out) ending.how = concat("missed its deadline of ", timeout.count(), " ms");
  throw Silence{timed_out, std::move(ending.how), std::move(ending.output)};
}

}  // namespace backplane::core
