# Compiles KERNELS to PTX, and checks that every kernel stores 16 bytes at a time and uses no local
# memory, and that those which read memory load whole vectors.
#   cmake -DNVCC=... -DROOT=... -DKERNELS=a.cu -DOUTPUT=a.ptx -P check_ptx.cmake

execute_process(COMMAND ${NVCC} -std=c++20 --expt-relaxed-constexpr --fmad=false -ptx -I${ROOT}/include -I${ROOT}
                        ${KERNELS} -o ${OUTPUT}
                COMMAND_ERROR_IS_FATAL ANY)
file(READ ${OUTPUT} ptx)
string(REGEX REPLACE "[][;]" "" ptx "${ptx}") # These mean something in a CMake list.
string(REPLACE ".entry " ";" kernels "${ptx}")
list(POP_FRONT kernels preamble)
if(NOT kernels)
  message(FATAL_ERROR "${KERNELS} has no kernel")
endif()

set(wide "\\.global(\\.nc)?\\.(v4\\.[bfsu]32|v2\\.[bfsu]64)")
set(below_a_word "\\.global(\\.nc)?(\\.v2)?\\.[bfsu](8|16)")
foreach(kernel IN LISTS kernels)
  string(REGEX MATCH "^[^(]+" name "${kernel}")
  if(NOT kernel MATCHES "st${wide}")
    message(SEND_ERROR "${name} has no 16-byte store")
  endif()
  if(kernel MATCHES "ld\\.global" AND NOT kernel MATCHES "ld${wide}")
    message(SEND_ERROR "${name} has no 16-byte load")
  endif()
  # The loop for the ends of a tensor stores each byte that it loads. Any other load of less than a
  # word is on the way to a vector.
  string(REGEX MATCHALL "ld${below_a_word}" loads "${kernel}")
  string(REGEX MATCHALL "st${below_a_word}" stores "${kernel}")
  list(LENGTH loads load_count)
  list(LENGTH stores store_count)
  if(load_count GREATER store_count)
    message(SEND_ERROR "${name} builds vectors from loads of less than a word")
  endif()
  if(name MATCHES "MoveTiles" AND kernel MATCHES "(ld|st)\\.global(\\.nc)?\\.(v2\\.[bfsu]32|[bfsu])")
    message(SEND_ERROR "${name} has a narrow access")
  endif()
  if(kernel MATCHES "\\.local")
    message(SEND_ERROR "${name} uses local memory")
  endif()
endforeach()
list(LENGTH kernels count)
message(STATUS "Checked ${count} kernels")
