pkg_check_modules(EVENT_HTTP REQUIRED IMPORTED_TARGET libevent_extra)

file(GLOB page CONFIGURE_DEPENDS page/*)
add_custom_command(OUTPUT page_files.inc
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=page_files.inc -P ${CMAKE_CURRENT_SOURCE_DIR}/page/embed.cmake
    DEPENDS ${page} VERBATIM)

add_library(monitor STATIC account.c clients.c events.c family.c history.c hook.c lines.c metrics.c
    metrics_gpu.c monitor.c page.c retention.c rotation.c server.c snapshot.c page_files.inc)
target_include_directories(monitor PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(monitor PUBLIC coordinator PkgConfig::EVENT_HTTP)
