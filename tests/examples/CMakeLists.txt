set(data ${PROJECT_SOURCE_DIR}/examples/demo)

foreach(host classify_c classify_cpp)
  add_test(NAME Example.${host}_names_the_ankle_boot COMMAND ${host} ${data})
  set_tests_properties(Example.${host}_names_the_ankle_boot PROPERTIES
    PASS_REGULAR_EXPRESSION "^class 9 on ")
endforeach()

add_test(NAME Demo.JudgesClassifiesLearnsAndShutsDown COMMAND backplane_demo ${data})
set_tests_properties(Demo.JudgesClassifiesLearnsAndShutsDown PROPERTIES PASS_REGULAR_EXPRESSION
  "cpu_generic +accepted.*Ankle boot .right.*epoch 5[^\n]*accuracy [789].*drain queues.*late call")
