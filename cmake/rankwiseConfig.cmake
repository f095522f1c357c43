# The library is shared and keeps its dependencies to itself, so there is nothing else to find.
# A program that includes interop.h finds and links MPI on its own.
include(${CMAKE_CURRENT_LIST_DIR}/rankwiseTargets.cmake)
