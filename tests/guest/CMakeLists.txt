enable_language(CXX)

add_library(guest_page_json MODULE page_json.c)
target_link_libraries(guest_page_json PRIVATE PkgConfig::JANSSON)
add_library(guest_early MODULE early.c)
add_executable(guest_throws throws.cpp)
target_link_libraries(guest_throws PRIVATE aimaster Threads::Threads)
