#pragma once

#include <backplane/host/graph.hpp>
#include <vector>

namespace backplane::train {

/// Reverse-mode differentiation. Given `seed`, the gradient of some scalar with respect to
/// `result`, this adds the nodes for its gradient with respect to each source, and gives those.
/// A source that the result does not depend on gets zeros. If an operator on the way has no
/// gradient this names them all, and adds nothing.
std::vector<Value> add_gradients(Value result, Value seed, Values sources);

/// The same for the sum of the result's elements.
std::vector<Value> add_gradients(Value result, Values sources);

}  // namespace backplane::train
