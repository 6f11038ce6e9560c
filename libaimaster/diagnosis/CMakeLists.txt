add_library(diagnosis STATIC diagnosis.c)
target_link_libraries(diagnosis PUBLIC base PkgConfig::PCRE2)
