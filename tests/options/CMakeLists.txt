# These tests open Rankwise's files with NumPy and Graphviz, so they are written in Python.
set(RANKWISE_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python with NumPy, for the tests")

rankwise_test_program(option_scenarios SOURCES scenarios.cc)
set(run ${RANKWISE_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/options_test.py)
set(scripts SCRIPTS=${PROJECT_SOURCE_DIR}/scripts)
set(cpu ${scripts} SCENARIOS=$<TARGET_FILE:option_scenarios> RANKWISE_DEVICE_TARGET=CPU)
rankwise_test(options COMMAND ${run} Files Outputs FileSizeLimit Cpu ENVIRONMENT ${cpu})
# Full and read-only disks need namespaces, as pretend hosts do.
rankwise_test(options_hosts COMMAND ${run} Disks Hosts ENVIRONMENT ${cpu})

if(TARGET option_scenarios_simulated)
  add_library(nvtx_listener MODULE nvtx_listener.cc)
  target_link_libraries(nvtx_listener PRIVATE rankwise_cuda_headers)
  add_dependencies(option_scenarios_simulated nvtx_listener)
  set(gpu ${scripts} SCENARIOS=$<TARGET_FILE:option_scenarios_simulated>
      NVTX_LISTENER=$<TARGET_FILE:nvtx_listener> RANKWISE_DEVICE_TARGET=GPU)
  rankwise_test(options_simulated COMMAND ${run} Files Outputs Gpu ENVIRONMENT ${gpu}
                LABELS simulated-gpu)
  rankwise_test(options_hosts_simulated COMMAND ${run} Disks ENVIRONMENT ${gpu}
                LABELS simulated-gpu)
endif()
