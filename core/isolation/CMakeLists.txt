target_sources(backplane_core PRIVATE
  link.cpp proxy.cpp remote_device.cpp remote_queue.cpp shared_heap.cpp)
target_sources(backplane_helper PRIVATE dispatcher.cpp worker.cpp)
