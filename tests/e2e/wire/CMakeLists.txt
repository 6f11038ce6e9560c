add_executable(bad_peer bad_peer.c)
target_link_libraries(bad_peer PRIVATE wire)

# Compiled with every build so that it cannot rot; ./fuzz has it linked, and runs it.
add_library(wire_fuzz OBJECT fuzz.c mutate.c)
target_include_directories(wire_fuzz PRIVATE ../../simulation)
target_link_libraries(wire_fuzz PRIVATE simulated_product)
add_dependencies(wire_fuzz wire)
if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
    add_executable(fuzz_wire $<TARGET_OBJECTS:wire_fuzz>)
    target_link_libraries(fuzz_wire PRIVATE world)
    target_link_options(fuzz_wire PRIVATE -fsanitize=fuzzer)
    # Linked, but never reached by a message: instrumenting them would double the build.
    foreach(bystander agent diagnosis monitor options stacks)
        target_compile_options(${bystander} PRIVATE -O0 -g0 -fno-sanitize=all)
    endforeach()
endif()
