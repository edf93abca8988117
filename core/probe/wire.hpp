// The probes' questions and answers, as they pass between the host and the helper.
//
//   open NAME          ->  a Finding: usable with its path, missing, or broken
//   driver PATH        ->  a Driver
//   library NAME PATH  ->  a VendorLibrary
#pragma once

#include "platform/channel.hpp"
#include "probe/machine.hpp"

namespace backplane::core {

/// Runs the probe in this process. Nothing if the question is not one of those above.
std::optional<Message> answer_probe(const Message& question);

/// A field that an answer lacks is read as empty or zero.
void decode(const Message& answer, Finding& finding);
void decode(const Message& answer, Driver& driver);
void decode(const Message& answer, VendorLibrary& library);

}  // namespace backplane::core
