/* The libFuzzer target. `tests/unit/diagnosis/log/fuzz` builds and runs it. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "diagnosis/diagnosis.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The first byte is the exit status and the second holds flags; the rest is output. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *retryable[] = {"flaky"};
    static char *fatal[] = {"licence"};
    if (size < 2) {
        return 0;
    }
    struct death death = {.output = (const char *)data + 2,
                          .output_size = size - 2,
                          .exit_code = data[1] & 1 ? -1 : data[0],
                          .oom_killed = data[1] & 2,
                          .alive = data[1] & 4,
                          .retryable = {retryable, 1},
                          .fatal = {fatal, 1}};
    struct diagnosis diagnosis;
    diagnose(&death, &diagnosis);
    bool succeeded = death.exit_code == 0 && !death.alive;
    if (strspn(diagnosis.fingerprint, "0123456789abcdef") != 8 || !*diagnosis.error ||
        strpbrk(diagnosis.error, "\n\r\033") || (succeeded && diagnosis.found)) {
        abort();
    }
    diagnosis_advice(&diagnosis);
    return 0;
}
