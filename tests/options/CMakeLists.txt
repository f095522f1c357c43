# These tests open Rankwise's files with NumPy and Graphviz, so they are written in Python.
set(RANKWISE_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python with NumPy, for the tests")

rankwise_test_program(option_scenarios SOURCES scenarios.cc)
set(run ${RANKWISE_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/options_test.py)
set(scripts SCRIPTS=${PROJECT_SOURCE_DIR}/scripts)
rankwise_test(options COMMAND ${run} Files Outputs Hosts
              ENVIRONMENT ${scripts} SCENARIOS=$<TARGET_FILE:option_scenarios>
                          RANKWISE_DEVICE_TARGET=CPU)

if(TARGET option_scenarios_simulated)
  add_library(nvtx_listener MODULE nvtx_listener.cc)
  target_link_libraries(nvtx_listener PRIVATE rankwise_cuda_headers)
  add_dependencies(option_scenarios_simulated nvtx_listener)
  rankwise_test(options_simulated COMMAND ${run} Files Outputs Gpu LABELS simulated-gpu
                ENVIRONMENT ${scripts} SCENARIOS=$<TARGET_FILE:option_scenarios_simulated>
                            NVTX_LISTENER=$<TARGET_FILE:nvtx_listener> RANKWISE_DEVICE_TARGET=GPU)
endif()
