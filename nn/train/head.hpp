#pragma once

#include <backplane/train/network.h>

#include "ir/network.hpp"

namespace backplane::train {

/// See bp_model_replace_head.
nn::Network replace_head(const nn::Network& network, std::string_view tensor,
                         const bp_network& head, std::uint64_t seed);

}  // namespace backplane::train
