/* This process: its name, its machine, and the files that are installed with it. */
#pragma once

/* Returns a copy of `argv` to use from now on, since self_retitle overwrites it. */
char **self_adopt_arguments(int argc, char **argv);

/* Renames a forked child in `ps`. Otherwise `pkill aimaster` or `pkill -f train.py` would also kill
 * the process that has to clean up afterwards. */
void self_retitle(const char *name, const char *detail);

/* This machine's hostname. */
const char *self_node(void);

/* The path of this program as a new string, or NULL with errno. */
char *self_program(void);

/* The path of an installed file, as a new string. `relative` starts from the parent of this
 * program's directory, which for bin/aimaster is the install prefix. */
char *self_file(const char *relative);

/* A new string: the path of libaimaster.so. */
char *self_library(void);
