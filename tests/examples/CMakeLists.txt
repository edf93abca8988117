set(data ${PROJECT_SOURCE_DIR}/examples/demo)

foreach(host classify_c classify_cpp)
  add_test(NAME Example.${host}_names_the_ankle_boot COMMAND ${host} ${data})
  set_tests_properties(Example.${host}_names_the_ankle_boot PROPERTIES
    PASS_REGULAR_EXPRESSION "^class 9 on ")
endforeach()

