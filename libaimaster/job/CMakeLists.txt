add_library(job STATIC kept.c role.c topology.c)
target_link_libraries(job PUBLIC base)
