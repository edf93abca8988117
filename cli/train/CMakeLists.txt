target_sources(backplane_commands PRIVATE train.cpp)
