/* A structure of the functions in a list such as NVML_FUNCTIONS, found by name. */
#pragma once

#include <dlfcn.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): these are names and lists of types. */
#define TABLE_MEMBER(name, ...) int (*name)(__VA_ARGS__);

/* Needs `table`, `library` and `missing` in scope. */
#define TABLE_LOAD(name, ...)                                                                      \
    table->name = dlsym(library, #name);                                                           \
    missing = table->name ? missing : #name;
/* NOLINTEND(bugprone-macro-parentheses) */
