target_sources(backplane_core PRIVATE
  abi_minor.cpp bindings.cpp deferred_verdicts.cpp device.cpp gate.cpp handles.cpp memory.cpp
  plan.cpp postponed.cpp process_hooks.cpp queue.cpp reclaimer.cpp runtime.cpp services.cpp
  shutdown.cpp slot.cpp thread_pool.cpp)
