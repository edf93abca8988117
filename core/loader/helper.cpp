#include "loader/helper.hpp"

#include <algorithm>

#include "platform/system.hpp"
#include "probe/wire.hpp"

namespace backplane::core {

std::string Helper::Silence::describe(std::string_view during) const {
  const std::string words = join(split(output, '\n'), " / ");
  return concat("the helper process ", what, ' ', during,
                words.empty() ? "" : concat(", after printing \"", words, '"'));
}

Message Helper::ask(const Message& question, int descriptor) {
  if (in_process()) return answer_probe(question).value();
  if (!process_) start();
  process_->channel().send(question, descriptor);
  return await(timeout_);
}

void Helper::start() {
  // A deadline that was shortened for plugins is not to fail the helper on a busy machine.
  constexpr std::chrono::milliseconds time_to_start = std::chrono::seconds(10);
  std::string found;
  try {
    process_.emplace(program_, trial_mode);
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
