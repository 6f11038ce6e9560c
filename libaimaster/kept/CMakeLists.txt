add_library(kept STATIC directory.c disk.c file.c process.c requests.c slots.c store.c versions.c)
target_link_libraries(kept PUBLIC job PkgConfig::SODIUM)
