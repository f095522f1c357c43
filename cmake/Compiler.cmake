# Language level, warnings and sanitizers for every target of this project.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Contracting a * b + c would make results depend on the processor.
set(cxx_options -Wall -Wextra -ffp-contract=off -fno-semantic-interposition)
if(NOT CMAKE_BUILD_TYPE)
  list(APPEND cxx_options -O3) # An enclosing project that names no build type still gets speed.
endif()
if(RANKWISE_WERROR)
  list(APPEND cxx_options -Werror)
endif()
# For code whose speed is not measured. UBSan's checks are very slow to optimise.
set(RANKWISE_QUICK_TO_COMPILE -O1)
if(RANKWISE_SANITIZE MATCHES undefined)
  set(RANKWISE_QUICK_TO_COMPILE -O0)
endif()
if(RANKWISE_SANITIZE)
  list(APPEND cxx_options -fsanitize=${RANKWISE_SANITIZE} -fno-sanitize-recover=all -g1
       ${RANKWISE_QUICK_TO_COMPILE})
  list(APPEND cxx_options -Wno-tsan) # The one fence orders memory between processes.
  add_link_options(-fsanitize=${RANKWISE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")
