add_library(job STATIC role.c topology.c)
target_link_libraries(job PUBLIC base)
