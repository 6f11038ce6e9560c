#include "cli/explain.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

int explain_run(const struct explain_request *request)
{
    FILE *file = strcmp(request->path, "-") == 0 ? stdin : fopen(request->path, "rb");
    if (!file) {
        fprintf(stderr, "aimaster: cannot read %s: %s\n", request->path, strerror(errno));
        return 2;
    }
    char *tail = alloc(DIAGNOSIS_TAIL_SIZE);
    fseek(file, -DIAGNOSIS_TAIL_SIZE, SEEK_END);
    struct death death = {.output = tail,
                          .output_size = fread(tail, 1, DIAGNOSIS_TAIL_SIZE, file),
                          .exit_code = request->exit_code,
                          .retryable = request->retryable,
                          .fatal = request->fatal};
    struct diagnosis diagnosis;
    diagnose(&death, &diagnosis);
    printf("%s: %s\n", verdict_name(diagnosis.verdict), diagnosis.error);
    free(tail);
    fclose(file);
    return 0;
}
