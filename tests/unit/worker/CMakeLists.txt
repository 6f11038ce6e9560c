criterion_test(worker SOURCES mock_agent.c test_api.c test_attach.c
    LIBRARIES aimaster Threads::Threads)

# ThreadSanitizer excludes AddressSanitizer, and Criterion does not start under it.
if(NOT AIMASTER_SANITIZE)
    file(GLOB library CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/libaimaster/worker/*.c)
    list(FILTER library EXCLUDE REGEX "/(exit|sanitizer|sigterm|sockets)\\.c$")
    add_executable(test_threads threads.c mock_agent.c ${library})
    target_compile_options(test_threads PRIVATE -fsanitize=thread)
    target_link_options(test_threads PRIVATE -fsanitize=thread)
    target_link_libraries(test_threads PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

    # GCC 12's runtime cannot start where addresses are as random as newer kernels make them.
    set(launch sh -c "setarch -R true && exec setarch -R \"$@\" || exec \"$@\"" sh)
    set(options "TSAN_OPTIONS=halt_on_error=1:atexit_sleep_ms=0")
    add_test(NAME threads COMMAND ${launch} $<TARGET_FILE:test_threads>)
    add_test(NAME threads_move COMMAND ${launch} $<TARGET_FILE:test_threads> --move)
    add_test(NAME threads_control COMMAND ${launch} $<TARGET_FILE:test_threads> --race)
    set_tests_properties(threads threads_control PROPERTIES TIMEOUT 300 ENVIRONMENT ${options})
    set_tests_properties(threads_move PROPERTIES TIMEOUT 300
        ENVIRONMENT "${options}:suppressions='${CMAKE_CURRENT_SOURCE_DIR}/move.supp'")
    set_tests_properties(threads_control PROPERTIES PASS_REGULAR_EXPRESSION "Sanitizer: data race")
endif()
