/* A PMIx launcher, such as prterun, sets no variable for the size of a launch. Its server tells a
 * client. The launcher brings libpmix with it, so we load that and do not link it. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/spawn.h"
#include "base/text.h"
#include "cli/scheduler/internal.h"

#define TIMEOUT_S 20

/* The types and constants of the PMIx standard's ABI. */
#define RANK_WILDCARD (UINT32_MAX - 1)
enum { TYPE_STRING = 3, TYPE_UINT32 = 14 };

struct pmix_process {
    char job[256];
    uint32_t rank;
};

struct pmix_value {
    uint16_t type;
    union {
        const char *string;
        uint32_t uint32;
    };
};

struct pmix {
    int (*init)(struct pmix_process *self, void *options, size_t count);
    int (*get)(const struct pmix_process *of, const char *key, const void *options, size_t count,
               struct pmix_value **out);
    int (*finalize)(const void *options, size_t count);
    struct pmix_process process;
};

static const struct pmix_value *get(struct pmix *pmix, uint32_t rank, const char *key, int type)
{
    struct pmix_value *value = NULL;
    pmix->process.rank = rank;
    bool found = pmix->get(&pmix->process, key, NULL, 0, &value) == 0;
    return found && value && value->type == type ? value : NULL;
}

static bool ask_server(struct launch_size *out)
{
    void *library = dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL);
    if (!library) {
        return false;
    }
    struct pmix pmix = {.init = dlsym(library, "PMIx_Init"),
                        .get = dlsym(library, "PMIx_Get"),
                        .finalize = dlsym(library, "PMIx_Finalize")};
    if (!pmix.init || !pmix.get || !pmix.finalize || pmix.init(&pmix.process, NULL, 0) != 0) {
        return false;
    }
    const struct pmix_value *processes = get(&pmix, RANK_WILDCARD, "pmix.job.size", TYPE_UINT32);
    const struct pmix_value *nodes = get(&pmix, RANK_WILDCARD, "pmix.num.nodes", TYPE_UINT32);
    const struct pmix_value *host = get(&pmix, 0, "pmix.hname", TYPE_STRING);
    out->processes = processes ? (int)processes->uint32 : 0;
    out->nodes = nodes ? (int)nodes->uint32 : 0;
    TEXT_COPY(out->first_host, host && host->string ? host->string : "");
    pmix.finalize(NULL, 0);
    return out->processes > 0;
}

/* An MPI_Init in the instance connects as the same rank again. That fails unless both connections
 * use the "hash" data store, so the instance must inherit this. */
static void use_hash_store(void)
{
    setenv("PMIX_MCA_gds", "hash", 1);
}

/* In a child, since the library starts threads, prints, and may wait for ever. */
bool pmix_read_size(struct launch_size *out)
{
    int ends[2];
    if (!variable_text("PMIX_NAMESPACE") || pipe2(ends, O_CLOEXEC) != 0) {
        return false;
    }
    pid_t child = spawn(&(struct spawn_options){.output = SPAWN_NULL, .errors = SPAWN_NULL});
    if (child == 0) {
        use_hash_store();
        signal(SIGALRM, SIG_DFL);
        alarm(TIMEOUT_S);
        _exit(ask_server(out) && write(ends[1], out, sizeof *out) == sizeof *out ? 0 : 1);
    }
    close(ends[1]);
    bool told = read(ends[0], out, sizeof *out) == sizeof *out;
    close(ends[0]);
    if (child > 0) {
        waitpid(child, NULL, 0);
    }
    if (told) {
        use_hash_store();
    }
    return told;
}
