target_sources(backplane_core PRIVATE
  candidate.cpp discover.cpp helper.cpp json.cpp judge.cpp load.cpp loader.cpp
  machine_report.cpp manifest.cpp reason.cpp report.cpp request.cpp scan.cpp
  selection.cpp table.cpp trial.cpp trial_cache.cpp)
