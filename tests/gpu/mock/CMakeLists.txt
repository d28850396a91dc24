cmake_minimum_required(VERSION 3.22)
project(gpu_mock CXX)

set(CMAKE_CXX_STANDARD 17)
add_compile_options(-O1 -Wall -Wextra -Werror)
set(kernels ${CMAKE_SOURCE_DIR}/../../../kernels)
include_directories(${kernels})
include_directories(SYSTEM ${TENSORFLOW}/include/third_party/gpus/cuda/include
                    ${TENSORFLOW}/include/third_party/gpus/cuda/libcudacxx/include
                    ${TENSORFLOW}/include/external/cuda_nccl/include)

# TensorFlow exports functions of the same names, so the mock's calls to itself are bound at once.
add_library(mock SHARED driver.cc libraries.cc machine.cc nccl.cc)
target_link_options(mock PRIVATE -Wl,-Bsymbolic)
target_link_libraries(mock ${CMAKE_DL_LIBS})

# It is preloaded, so that the ops call its Gpu in place of their own.
add_library(mock_device SHARED device.cc ${kernels}/cuda/emulator.cc)
target_link_libraries(mock_device mock)
set_target_properties(mock_device PROPERTIES LIBRARY_OUTPUT_DIRECTORY cuda)
