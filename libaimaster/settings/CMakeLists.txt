add_library(settings STATIC compare.c read.c variables.c)
target_link_libraries(settings PUBLIC wire)
