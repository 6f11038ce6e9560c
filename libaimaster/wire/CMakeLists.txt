find_program(PROTOC_C protoc-c REQUIRED)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/aimaster.pb-c.c ${CMAKE_CURRENT_BINARY_DIR}/aimaster.pb-c.h)
add_custom_command(OUTPUT ${generated}
    COMMAND ${PROTOC_C} --c_out=${CMAKE_CURRENT_BINARY_DIR} -I${PROJECT_SOURCE_DIR}/proto
            ${PROJECT_SOURCE_DIR}/proto/aimaster.proto
    DEPENDS ${PROJECT_SOURCE_DIR}/proto/aimaster.proto)

add_library(wire STATIC address.c channel.c message.c ${generated})
target_include_directories(wire SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(wire PUBLIC base PkgConfig::EVENT PkgConfig::PROTOBUF PkgConfig::ZMQ)
