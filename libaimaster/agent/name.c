#include "agent/name.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/state.h"
#include "base/proc/file.h"
#include "base/text.h"

#define AGENT_NAME_PREFIX "aimaster"

static uint64_t hash_string(uint64_t hash, const char *text)
{
    return text_hash(hash, text, strlen(text) + 1);
}

/* A pid and a start time name a process only within one boot and one pid namespace. */
static uint64_t hash_host(void)
{
    char boot[64];
    proc_text(boot, sizeof boot, "sys/kernel/random/boot_id");
    struct stat pids = {0};
    proc_stat(&pids, "self/ns/pid");
    return text_hash(hash_string(TEXT_HASH_START, boot), (const char *)&pids.st_ino,
                     sizeof pids.st_ino);
}

static uint64_t hash_launch(const struct agent_config *config)
{
    char *address = address_text(&config->coordinator);
    char *directory = getcwd(NULL, 0);
    uint64_t hash = hash_string(TEXT_HASH_START, address);
    hash = hash_string(hash, config->membership.job_id);
    hash = hash_string(hash, directory ? directory : "");
    for (char *const *word = config->command; *word; word++) {
        hash = hash_string(hash, *word);
    }
    free(directory);
    free(address);
    return hash;
}

struct agent_identity agent_identity_of_self(const struct agent_config *config)
{
    struct agent_identity agent = {.host = hash_host(),
                                   .run_dir = hash_string(TEXT_HASH_START, config->run_dir),
                                   .launch = hash_launch(config)};
    proc_read(getpid(), &agent.process);
    return agent;
}

char *agent_name_format(const struct agent_identity *agent, uint64_t nonce)
{
    return alloc_printf(AGENT_NAME_PREFIX "-%" PRIx64 "-%x-%" PRIx64 "-%" PRIx64 "-%" PRIx64
                                          "-%" PRIx64,
                        agent->host, (unsigned)agent->process.pid, agent->process.start,
                        agent->run_dir, agent->launch, nonce);
}

bool agent_name_parse(const char *name, struct agent_identity *out)
{
    enum { HOST, PID, START, RUN_DIR, LAUNCH, FIELDS };
    if (strncmp(name, AGENT_NAME_PREFIX, strlen(AGENT_NAME_PREFIX)) != 0) {
        return false;
    }
    uint64_t fields[FIELDS] = {0};
    char *at = (char *)name + strlen(AGENT_NAME_PREFIX);
    for (int field = 0; field < FIELDS && *at == '-'; field++) {
        fields[field] = strtoull(at + 1, &at, 16);
    }
    *out = (struct agent_identity){.host = fields[HOST],
                                   .process = {.pid = (pid_t)fields[PID], .start = fields[START]},
                                   .run_dir = fields[RUN_DIR],
                                   .launch = fields[LAUNCH]};
    return *at == '-' && out->process.pid > 0;
}
