find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

include(support/TestPrograms.cmake)

add_subdirectory(context)
add_subdirectory(runtime)
