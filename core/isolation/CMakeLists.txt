target_sources(backplane_core PRIVATE
  dispatcher.cpp link.cpp proxy.cpp remote_device.cpp remote_queue.cpp shared_heap.cpp worker.cpp
  ../platform/shared_memory.cpp)
