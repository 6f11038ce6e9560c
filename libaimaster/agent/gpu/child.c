#include "agent/gpu/child.h"

#include <errno.h>
#include <event2/buffer.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/self.h"
#include "base/spawn.h"

char *gpu_program(void)
{
    return self_file("libexec/aimaster/gpu");
}

void gpu_check_line(struct gpu_check_line *line, int expected, uint64_t timeout_ms, bool json)
{
    *line = (struct gpu_check_line){
        .arguments = {NULL, "check", line->expected, line->timeout_ms, json ? "json" : "text"}};
    snprintf(line->expected, sizeof line->expected, "%d", expected);
    snprintf(line->timeout_ms, sizeof line->timeout_ms, "%" PRIu64, timeout_ms);
}

/* It has a session of its own, so that a Ctrl-C is not taken for its failure. */
int gpu_child_start(struct gpu_child *child, char **arguments)
{
    struct spawn_options options = {
        .own_session = true, .input = SPAWN_NULL, .errors = SPAWN_NULL, .close_others = true};
    int output = -1;
    arguments[0] = gpu_program();
    pid_t pid = spawn_with_output(options, arguments, &output);
    int error = errno;
    free(arguments[0]);
    if (pid < 0) {
        return error;
    }
    *child = (struct gpu_child){pid, output, evbuffer_new()};
    return 0;
}

json_t *gpu_child_read(struct gpu_child *child)
{
    json_t *value = NULL;
    while (child->unread && !value) {
        char *line = evbuffer_readln(child->unread, NULL, EVBUFFER_EOL_LF);
        if (!line && evbuffer_read(child->unread, child->output, -1) <= 0) {
            break;
        }
        value = line ? json_loads(line, 0, NULL) : NULL;
        free(line);
    }
    return value;
}

void gpu_child_end(struct gpu_child *child)
{
    if (child->pid > 0) {
        kill(child->pid, SIGKILL);
    }
    if (child->unread) {
        evbuffer_free(child->unread);
        close(child->output);
    }
    *child = (struct gpu_child){0};
}
