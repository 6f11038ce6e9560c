add_library(policy STATIC check.c ending.c failure.c guest.c incident.c inquiry.c instance.c job.c
            loss.c node.c pause.c rank.c restart.c sample.c seat.c silence.c straggler.c)
target_link_libraries(policy PUBLIC job)

protobuf_sources(journal generated)
add_library(snapshot STATIC snapshot_read.c snapshot_write.c ${generated})
target_include_directories(snapshot SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(snapshot PUBLIC policy PkgConfig::PROTOBUF)
