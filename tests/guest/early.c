/* Another preload, whose constructor uses the hooks before libaimaster's has run. */
#include <aimaster.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#pragma weak aimaster_step
__attribute__((weak)) int MPI_Init(int *argc, char ***argv);

static __attribute__((constructor)) void call_early(void)
{
    char name[16] = "";
    prctl(PR_SET_NAME, "early");
    prctl(PR_GET_NAME, name);
    dprintf(STDOUT_FILENO, "%s %d\n", name, MPI_Init(NULL, NULL) != 0);
    aimaster_step(1);
    if (getenv("EXIT_EARLY")) {
        _exit(7);
    }
}
