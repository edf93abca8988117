target_sources(backplane_commands PRIVATE doctor.cpp)
