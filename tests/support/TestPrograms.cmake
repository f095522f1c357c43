# How test programs are built and registered.

add_library(keep_libraries OBJECT ${CMAKE_CURRENT_LIST_DIR}/keep_libraries.cc)
if(RANKWISE_SANITIZE)
  link_libraries(keep_libraries)
  add_link_options(LINKER:--export-dynamic-symbol=dlclose)
endif()

# Builds the program `name`, and `name`_simulated from the same objects where there is a simulated
# GPU. CUDA_SOURCES may call the CUDA runtime; NO_CUDA_SOURCES replace them in a CPU-only build.
# A program with INTERNALS may use what the shared library does not export.
function(rankwise_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "INTERNALS" ""
                        "SOURCES;CUDA_SOURCES;NO_CUDA_SOURCES;LIBRARIES")
  if(arg_INTERNALS)
    set(kind _static)
  endif()
  add_library(${name}_objects OBJECT ${arg_SOURCES})
  target_link_libraries(${name}_objects PUBLIC rankwise_internal GTest::gmock rapidcheck
                                               ${arg_LIBRARIES})
  target_compile_options(${name}_objects PRIVATE ${RANKWISE_QUICK_TO_COMPILE})
  # Then builds with and without CUDA compile the rest alike, and can share it through ccache.
  set_property(SOURCE ${arg_CUDA_SOURCES} ${arg_NO_CUDA_SOURCES}
               PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_objects rankwise${kind})
  if(RANKWISE_HAS_CUDA)
    target_sources(${name}_objects PRIVATE ${arg_CUDA_SOURCES})
    target_link_libraries(${name}_objects PRIVATE rankwise_cuda_headers)
    target_link_libraries(${name} PRIVATE rankwise_cuda_libraries)
  else()
    target_sources(${name}_objects PRIVATE ${arg_NO_CUDA_SOURCES})
  endif()
  if(TARGET rankwise_simulated)
    add_executable(${name}_simulated)
    target_link_libraries(${name}_simulated PRIVATE ${name}_objects rankwise_simulated${kind})
  endif()
endfunction()

# Registers COMMAND as a test, under mpirun if RANKS is given, or on pretend HOSTS such as 3,1.
# LABELS is `cpu` by default; scripts/test lists the others. scripts/test builds the programs that
# COMMAND and ENVIRONMENT name, and what those depend on.
function(rankwise_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "RANKS;HOSTS" "COMMAND;ENVIRONMENT;LABELS")
  if(NOT arg_LABELS)
    set(arg_LABELS cpu)
  endif()
  list(POP_FRONT arg_COMMAND program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()
  if(arg_RANKS)
    set(launcher ${PROJECT_SOURCE_DIR}/scripts/mpirun-local -n ${arg_RANKS})
  elseif(arg_HOSTS)
    set(launcher ${PROJECT_SOURCE_DIR}/scripts/pretend-hosts ${arg_HOSTS})
  endif()
  if(arg_HOSTS OR name MATCHES hosts) # Some tests call pretend-hosts themselves.
    list(APPEND arg_LABELS hosts)
  endif()
  # scripts/test leaves these out unless it is asked for them, to stay under 15 minutes.
  set(slow "package.(fetch_content|headers)" "python.(install|stand_in|torch_(faults|found|training))"
           "conformance_(7|hosts_3)" "^faults_(hosts$|.*sockets)" "^(options_simulated|soak)" large)
  list(JOIN slow | slow)
  if(name MATCHES "${slow}")
    list(APPEND arg_LABELS slow)
  endif()
  add_test(NAME ${name} COMMAND ${launcher} ${program} ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES
                       ENVIRONMENT "${arg_ENVIRONMENT}" LABELS "${arg_LABELS}" TIMEOUT 300)
  if(name MATCHES "^(faults|soak)") # They run several jobs at once, against deadlines.
    set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
  endif()
  if(RANKWISE_SANITIZE)
    set(suppressions ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/suppressions)
    # GCC 12's sanitizers sometimes misjudge where glibc keeps a thread's variables, and the leak
    # check then crashes. It finds them through the loader without that guess.
    set_property(TEST ${name} PROPERTY ENVIRONMENT_MODIFICATION
                 ASAN_OPTIONS=path_list_append:intercept_tls_get_addr=0
                 LSAN_OPTIONS=path_list_append:suppressions=${suppressions}.lsan:print_suppressions=0
                 TSAN_OPTIONS=path_list_append:suppressions=${suppressions}.tsan)
  endif()
  if(large IN_LIST arg_LABELS)
    set_tests_properties(${name} PROPERTIES RESOURCE_LOCK memory)
  endif()
endfunction()
