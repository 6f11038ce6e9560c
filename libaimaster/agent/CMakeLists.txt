add_library(agent STATIC agent.c attempt.c kept_state.c local_coordinator.c name.c shutdown.c
    state.c teardown.c)
target_link_libraries(agent PUBLIC job kept wire diagnosis settings stacks PkgConfig::JANSSON)
add_dependencies(agent gpu_program)

foreach(part gpu launch link ranks stop warm)
    add_subdirectory(${part})
endforeach()
