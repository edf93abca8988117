target_sources(backplane_commands PRIVATE inspect.cpp verdicts.cpp)
