add_library(base STATIC alloc.c text.c)
target_link_libraries(base PUBLIC PkgConfig::PCRE2 Threads::Threads)
