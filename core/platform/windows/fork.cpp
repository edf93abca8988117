// No process is ever forked here.
#include "platform/fork.hpp"

namespace backplane::core {

std::uint32_t fork_generation() { return 0; }

void add_fork_hooks(void (* /*before*/)(), void (* /*in_parent*/)(), void (* /*in_child*/)()) {}

}  // namespace backplane::core
