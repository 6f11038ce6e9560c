add_executable(scene scene.c)
target_link_libraries(scene PRIVATE options policy monitor)
