#include "probe/cpu.hpp"

#include "platform/cores.hpp"
#include "platform/system.hpp"

namespace backplane::core {

Machine probe_cpu_and_system() {
  Machine machine;
  machine.architecture = this_architecture();
  machine.system = operating_system();
  machine.c_library = Version::parse(c_library_version()).value_or(Version{});
  machine.cpu = {this_processor(), usable_cores()};
  return machine;
}

}  // namespace backplane::core
