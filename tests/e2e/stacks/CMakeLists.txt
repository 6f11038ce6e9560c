# Like bin/aimaster, tests/bin/take looks for the collector in ../libexec.
add_executable(take take.c)
target_link_libraries(take PRIVATE stacks)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
file(CREATE_LINK ../libexec ${PROJECT_BINARY_DIR}/tests/libexec SYMBOLIC)

# Not optimised, so that its functions are frames.
add_executable(hang_target target.c)
target_compile_options(hang_target PRIVATE -g -O0 -U_FORTIFY_SOURCE -fno-sanitize=all)
target_link_options(hang_target PRIVATE -fno-sanitize=all)
target_link_libraries(hang_target PRIVATE Threads::Threads)
