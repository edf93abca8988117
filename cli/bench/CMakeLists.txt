target_sources(backplane_commands PRIVATE bench.cpp)
