# A sanitized library cannot be preloaded into an interpreter that is not.
if(NOT AIMASTER_SANITIZE)
    add_test(NAME processes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/quick-tier)
    set_tests_properties(processes PROPERTIES LABELS e2e TIMEOUT 1500
        ENVIRONMENT AIMASTER_BUILD_DIR=${PROJECT_BINARY_DIR})
endif()

add_executable(until_sigterm until_sigterm.c)
target_link_libraries(until_sigterm PRIVATE aimaster)
