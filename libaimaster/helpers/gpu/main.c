#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "helpers/gpu/program.h"

int main(int argc, char **argv)
{
    prctl(PR_SET_NAME, "aim-gpu");
    if (argc == 2 && strcmp(argv[1], "watch") == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return watch();
    }
    if (argc == 5 && strcmp(argv[1], "check") == 0) {
        return check((int)strtol(argv[2], NULL, 10), strtoull(argv[3], NULL, 10),
                     strcmp(argv[4], "json") == 0);
    }
    fputs("This program is a part of aimaster. Run `aimaster check`.\n", stderr);
    return 2;
}
