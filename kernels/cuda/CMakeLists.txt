# The GPU's kernels. Their emulator always builds, and the real thing does when nvcc is found.
add_library(device STATIC dense.cc emulator.cc hashed_keys.cc nccl.cc stack.cc staging.cc tables.cc)
target_link_libraries(device PUBLIC core ${CMAKE_DL_LIBS})

if(RECSYS_CORE_TESTS OR "$ENV{RECSYS_CUDA}" STREQUAL "0")
  return()
endif()
# Looked for on every run, so that a toolkit that comes or goes is noticed.
execute_process(COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/find-nvcc
                OUTPUT_VARIABLE nvcc OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT nvcc)
  message(STATUS "There is no nvcc: on a GPU, tables will stay in the host's memory")
  return()
endif()
file(STRINGS nvcc-flags.txt flags)  # scripts/check-gpu reads them too
# A toolkit that is too old, or that refuses this C++ compiler, must not cost a CPU user the installation.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.cu "__global__ void Probe() {}\n")
execute_process(COMMAND ${nvcc} -std=c++17 ${flags} -c probe.cu WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE why)
if(failed)
  message(WARNING "${nvcc} cannot build the CUDA kernels, so on a GPU tables will stay in the host's memory:\n${why}")
  return()
endif()
set(CMAKE_CUDA_COMPILER ${nvcc})
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

set_directory_properties(PROPERTIES COMPILE_OPTIONS "" CMAKE_CONFIGURE_DEPENDS nvcc-flags.txt)
add_library(gpu STATIC gpu.cu)
target_compile_options(gpu PRIVATE ${flags})
# The runtime is our own copy, since TensorFlow's may be of another major version. They meet only in the driver.
find_package(Threads REQUIRED)
set(cuda_libraries gpu ${CUDA_cudart_static_LIBRARY} ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS} rt PARENT_SCOPE)
target_compile_definitions(device INTERFACE RECSYS_HAS_CUDA)
