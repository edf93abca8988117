target_sources(backplane_commands PRIVATE doctor.cpp layout.cpp page.cpp)
