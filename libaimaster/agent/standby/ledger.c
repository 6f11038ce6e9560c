#include "agent/standby/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"

static int write_sources(void)
{
    static const char *const sources[][2] = {
#include "python_sources.inc"
    };
    int fd = memfd_create("aimaster-sources", MFD_CLOEXEC);
    for (size_t i = 0; fd >= 0 && i < COUNT_OF(sources); i++) {
        if (dprintf(fd, "%s%c%s%c", sources[i][0], 0, sources[i][1], 0) < 0) {
            close(fd);
            return -1;
        }
    }
    return fd;
}

struct ledger *ledger_new(const struct ledger *earlier)
{
    int notes[2] = {-1, -1};
    if (pipe2(notes, O_CLOEXEC | O_NONBLOCK) != 0) {
        return NULL;
    }
    close(notes[1]);
    struct ledger *ledger = alloc(sizeof *ledger);
    ledger->notes = notes[0];
    ledger->records = memfd_create("aimaster-records", MFD_CLOEXEC);
    ledger->bans = earlier ? fcntl(earlier->bans, F_DUPFD_CLOEXEC, 0)
                           : memfd_create("aimaster-bans", MFD_CLOEXEC);
    ledger->sources = earlier ? fcntl(earlier->sources, F_DUPFD_CLOEXEC, 0) : write_sources();
    if (ledger->records < 0 || ledger->bans < 0 || ledger->sources < 0) {
        int error = errno;
        ledger_free(ledger);
        errno = error;
        return NULL;
    }
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    if (ledger) {
        const int fds[] = {ledger->notes, ledger->records, ledger->bans, ledger->sources};
        for (size_t i = 0; i < COUNT_OF(fds); i++) {
            if (fds[i] >= 0) {
                close(fds[i]);
            }
        }
        free(ledger);
    }
}

static void put(struct environment *environment, char *variable)
{
    ARRAY_EACH (item, *environment) {
        if (strncmp(*item, variable, strcspn(variable, "=") + 1) == 0) {
            free(*item);
            *item = variable;
            return;
        }
    }
    ARRAY_PUSH(*environment, variable);
}

struct environment ledger_environment(const struct ledger *ledger,
                                      const struct environment *environment, char **more)
{
    struct environment out = {0};
    ARRAY_EACH (item, *environment) {
        ARRAY_PUSH(out, alloc_copy(*item));
    }
    pid_t self = getpid();
    put(&out,
        alloc_printf("AIMASTER_LEDGER=" LEDGER_PATH " " LEDGER_PATH " " LEDGER_PATH " " LEDGER_PATH,
                     self, ledger->notes, self, ledger->records, self, ledger->bans, self,
                     ledger->sources));
    for (; more && *more; more++) {
        put(&out, *more);
    }
    ARRAY_PUSH(out, NULL);
    out.count--;
    return out;
}

/* A process writes a few short notes in its life, each of them at once. */
void ledger_read_notes(const struct ledger *ledger,
                       void (*hear)(void *data, const char *kind, const char *text), void *data)
{
    char bytes[16384];
    ssize_t size = read(ledger->notes, bytes, sizeof bytes);
    if (size <= 0) {
        return;
    }
    char *notes = text_clean(bytes, (size_t)size);
    for (char *rest = notes; rest;) {
        char *text = strsep(&rest, "\n");
        const char *kind = strsep(&text, " ");
        if (text) {
            hear(data, kind, text);
        }
    }
    free(notes);
}
