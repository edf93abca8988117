// POSIX lets no process adopt another's children, or learn that its parent died.
#include "platform/posix/dialect.hpp"

namespace backplane::core {

void adopt_orphans() {}
void kill_orphans() {}
void die_with_parent() {}

}  // namespace backplane::core
