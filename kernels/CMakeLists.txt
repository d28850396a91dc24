cmake_minimum_required(VERSION 3.22)
project(recsys_kernels CXX)

# To run these for ARM, also give -DCMAKE_SYSTEM_NAME=Linux, -DCMAKE_SYSTEM_PROCESSOR=aarch64 and a cross compiler, and
# run core_tests under QEMU with ASAN_OPTIONS=detect_leaks=0.
option(RECSYS_CORE_TESTS "Build the core's own tests under ASan and UBSan, in place of the TensorFlow ops" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -fno-math-errno)
include_directories(.)
if(RECSYS_CORE_TESTS)
  add_compile_options(-O1 -g1 -Werror -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(core STATIC optimizer.cc cpu/attention.cc cpu/dense.cc cpu/dispatch.cc cpu/key_directory.cc cpu/key_index.cc
            cpu/layers.cc cpu/layers_gradient.cc cpu/norm.cc cpu/pages.cc cpu/route.cc cpu/self_attention.cc
            cpu/table.cc cpu/table_set.cc cpu/threads.cc cpu/tiles.cc cpu/weight_gradients.cc)

function(add_loops name)
  add_library(${name} OBJECT cpu/loops.cc)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-funroll-loops> ${ARGN})
  if(RECSYS_CORE_TESTS)
    target_compile_options(${name} PRIVATE -O0)  # optimising them under the sanitizers takes longer than the tests do
  endif()
  target_compile_definitions(${name} PRIVATE RECSYS_LOOPS=${name}_loops RECSYS_LOOPS_NAME="${name}")
  target_sources(core PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

add_loops(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mbmi -mpopcnt -ffp-contract=fast)
  add_loops(avx2 ${avx2})
  add_loops(avx512 ${avx2} -mavx512f -mavx512vl -mavx512bw -mavx512dq -mprefer-vector-width=512)
  target_compile_definitions(core PRIVATE RECSYS_X86)
endif()

add_subdirectory(cuda)

if(RECSYS_CORE_TESTS)
  find_package(Threads REQUIRED)
  add_executable(core_tests tests/core_tests.cc tests/dense_tests.cc tests/layer_tests.cc tests/table_tests.cc)
  target_link_libraries(core_tests core Threads::Threads)
  add_executable(gpu_check tests/gpu_check.cc tests/gpu_dense_checks.cc tests/gpu_stream_checks.cc
                 tests/gpu_table_checks.cc)
  target_link_libraries(gpu_check device Threads::Threads)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import tensorflow as tf; s = tf.sysconfig; print(s.get_include(), s.get_lib(), *(f for f in s.get_compile_flags() if f.startswith('-D')), sep=';', end='')"
  OUTPUT_VARIABLE tensorflow ERROR_VARIABLE tensorflow_log RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "TensorFlow does not import:\n${tensorflow_log}")
endif()
list(POP_FRONT tensorflow tensorflow_include tensorflow_lib)

add_library(recsys_ops MODULE ops/attention_ops.cc ops/call_op.cc ops/dense_ops.cc ops/device_dense_ops.cc
            ops/device_stream_ops.cc ops/device_table_ops.cc ops/layer_ops.cc ops/norm_ops.cc
            ops/row_ops.cc ops/self_attention_ops.cc ops/table_ops.cc)
target_include_directories(recsys_ops SYSTEM PRIVATE ${tensorflow_include})
target_compile_definitions(core PUBLIC ${tensorflow})
target_compile_options(recsys_ops PRIVATE -O1)
# TensorFlow comes last: it exports stubs of CUDA's runtime, which must not take the place of the one that we link.
target_link_libraries(recsys_ops device core ${cuda_libraries} ${tensorflow_lib}/libtensorflow_framework.so.2)

add_library(recsys_loopback MODULE loopback.cc)
target_link_libraries(recsys_loopback ${CMAKE_DL_LIBS})

# The libraries have a top-level folder of their own, so that they are also found from a checkout's `recsys`.
install(TARGETS recsys_ops recsys_loopback DESTINATION recsys_kernels)
if(SKBUILD_STATE STREQUAL "wheel")
  install(DIRECTORY ../conf DESTINATION recsys)
  if(EXISTS ${CMAKE_SOURCE_DIR}/../.git)
    execute_process(COMMAND git describe --always --dirty --abbrev=40 --exclude=* WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
                    OUTPUT_FILE ${CMAKE_BINARY_DIR}/revision.txt)
    install(FILES ${CMAKE_BINARY_DIR}/revision.txt DESTINATION recsys)
  endif()
endif()
