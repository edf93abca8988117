target_sources(backplane PRIVATE
  builder_api.cpp device_api.cpp errors.cpp memory_api.cpp object_api.cpp plan_api.cpp
  report_api.cpp runtime_api.cpp)
