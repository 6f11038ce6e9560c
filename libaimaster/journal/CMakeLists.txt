add_library(journal STATIC journal.c)
target_link_libraries(journal PUBLIC report snapshot PRIVATE PkgConfig::SQLITE)
