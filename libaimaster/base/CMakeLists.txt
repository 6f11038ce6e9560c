add_library(base STATIC alloc.c clock.c console.c self.c text.c writer.c)
target_link_libraries(base PUBLIC PkgConfig::PCRE2 Threads::Threads)
