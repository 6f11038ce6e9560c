/* Another preload, whose constructor uses the hooks before libaimaster's has run. */
#include <aimaster.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#pragma weak aimaster_step
__attribute__((weak)) int MPI_Init(int *argc, char ***argv);

static volatile sig_atomic_t handled;

static void on_sigterm(int number)
{
    handled = number;
}

static __attribute__((constructor)) void call_early(void)
{
    char name[16] = "";
    int pair[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    send(pair[0], "ab", 2, 0);
    if (recv(pair[1], name, 1, 0) == 1 && read(pair[1], name, 1) == 1) {
        signal(SIGTERM, on_sigterm);
        raise(SIGTERM);
    }
    prctl(PR_SET_NAME, handled ? "early" : "unhandled");
    prctl(PR_GET_NAME, name);
    dprintf(STDOUT_FILENO, "%s %d\n", name, MPI_Init(NULL, NULL) != 0);
    aimaster_step(1);
    if (getenv("EXIT_EARLY")) {
        _exit(7);
    }
}
