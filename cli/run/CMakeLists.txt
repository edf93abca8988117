target_sources(backplane_commands PRIVATE run.cpp)
