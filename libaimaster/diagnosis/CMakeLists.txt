# The types that other folders share.
add_library(diagnosis_types STATIC category.c evidence.c)
target_link_libraries(diagnosis_types PUBLIC base)
add_subdirectory(log)
