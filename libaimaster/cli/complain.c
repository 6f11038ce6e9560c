#include "cli/complain.h"

#include <stdio.h>
#include <stdlib.h>

int complain(int status, char *message)
{
    fprintf(stderr, "aimaster: %s\n", message);
    free(message);
    return status;
}
