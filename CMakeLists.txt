cmake_minimum_required(VERSION 3.16)
project(aimaster VERSION 0.1.0 DESCRIPTION "Fault tolerance for distributed training" LANGUAGES C)

option(AIMASTER_TESTS "Build the tests and benchmarks" ON)
option(AIMASTER_WERROR "Treat compiler warnings as errors" OFF)
option(AIMASTER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The command and the library find each other as ../lib and ../bin, in the
# build tree and in an install alike, so that either can be moved.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE AIMASTER_VERSION_TEXT="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wvla
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
if(AIMASTER_WERROR)
    add_compile_options(-Werror)
endif()
if(AIMASTER_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()
include_directories(libaimaster libaimaster/include)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core)
pkg_check_modules(EVENT_HTTP REQUIRED IMPORTED_TARGET libevent_extra)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(PROTOBUF REQUIRED IMPORTED_TARGET libprotobuf-c)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(ZMQ REQUIRED IMPORTED_TARGET libzmq)

foreach(part base worker diagnosis diagnosis/hang job kept policy wire settings helpers agent rundir
        journal monitor coordinator cli)
    add_subdirectory(libaimaster/${part})
endforeach()
add_subdirectory(bindings/python)
add_subdirectory(examples)

include(CMakePackageConfigHelpers)
configure_file(libaimaster/worker/aimaster.pc.in aimaster.pc @ONLY)
write_basic_package_version_file(aimaster-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/aimaster.pc DESTINATION lib/pkgconfig)
install(FILES libaimaster/worker/aimaster-config.cmake
              ${PROJECT_BINARY_DIR}/aimaster-config-version.cmake DESTINATION lib/cmake/aimaster)
install(EXPORT aimaster-targets NAMESPACE aimaster:: DESTINATION lib/cmake/aimaster)
install(FILES CHANGELOG.md LICENSE README.md DESTINATION share/doc/aimaster)
install(DIRECTORY docs DESTINATION share/doc/aimaster PATTERN man EXCLUDE)
add_subdirectory(docs/man)
include(bindings/debian/package.cmake)

if(AIMASTER_TESTS)
    enable_testing()
    add_subdirectory(tests)
    add_subdirectory(bench)
endif()
