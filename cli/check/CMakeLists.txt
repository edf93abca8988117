target_sources(backplane_commands PRIVATE check.cpp)
