pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/lib)

# criterion_test(NAME SOURCES file... LIBRARIES target...)
# Without the sanitizer options, Criterion passes leaks and undefined behaviour.
function(criterion_test name)
    cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
    add_executable(test_${name} ${TEST_SOURCES})
    target_link_libraries(test_${name} PRIVATE ${TEST_LIBRARIES} PkgConfig::CRITERION)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES LABELS unit TIMEOUT 300
        ENVIRONMENT "ASAN_OPTIONS=abort_on_error=1;UBSAN_OPTIONS=halt_on_error=1")
endfunction()

file(GLOB_RECURSE suites RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */CMakeLists.txt)
list(REMOVE_ITEM suites CMakeLists.txt)
foreach(suite ${suites})
    get_filename_component(directory ${suite} DIRECTORY)
    add_subdirectory(${directory})
endforeach()

# A sanitized library cannot be preloaded into an interpreter that is not.
if(NOT AIMASTER_SANITIZE)
    add_test(NAME processes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/quick-tier)
    set_tests_properties(processes PROPERTIES LABELS e2e TIMEOUT 1500
        ENVIRONMENT AIMASTER_BUILD_DIR=${PROJECT_BINARY_DIR})
endif()
