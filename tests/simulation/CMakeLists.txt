# The product's own coordinator and agents, with stand-ins for all that does I/O. The linker
# takes the first definition of a name, and these objects come before the libraries.
add_library(world OBJECT audit.c checks.c event_log.c faults.c headquarters.c loop.c machine.c
            network.c roundtrip.c scenario.c training.c world.c)
target_include_directories(world PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(world PUBLIC options coordinator)
target_link_options(world INTERFACE
    LINKER:--allow-multiple-definition,--wrap=clock_gettime,--wrap=fork,--wrap=kill)

add_executable(simulate main.c)
target_link_libraries(simulate PRIVATE world)
add_test(NAME simulation COMMAND simulate 1 1000)
set_tests_properties(simulation PROPERTIES LABELS unit TIMEOUT 900
    ENVIRONMENT "ASAN_OPTIONS=abort_on_error=1;UBSAN_OPTIONS=halt_on_error=1")

criterion_test(stories SOURCES test_stories.c LIBRARIES world)

# mutants.py writes a changed copy of one of the product's files here, which then takes its place.
set(mutant ${CMAKE_CURRENT_BINARY_DIR}/mutant.c)
set_source_files_properties(${mutant} PROPERTIES GENERATED TRUE COMPILE_OPTIONS -w)
add_executable(mutant_simulate EXCLUDE_FROM_ALL ${mutant} main.c)
add_executable(mutant_stories EXCLUDE_FROM_ALL ${mutant} test_stories.c)
foreach(program mutant_simulate mutant_stories)
    target_include_directories(${program} PRIVATE ${PROJECT_BINARY_DIR}/libaimaster/policy)
    target_link_libraries(${program} PRIVATE world PkgConfig::CRITERION)
endforeach()
