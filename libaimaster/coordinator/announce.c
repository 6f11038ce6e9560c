/* What the coordinator says to people. */
#include <stdio.h>

#include "base/text.h"
#include "coordinator/internal.h"
#include "diagnosis/hang/hang.h"

#define MESSAGES_KEPT 200

void announce(struct coordinator *self, const char *text)
{
    char *clean = text_clean(text, strlen(text));
    if (self->console) {
        console_say(self->console, "%s", clean);
    }
    for (struct node *node = self->nodes; node && self->job->supervised; node = node->hh.next) {
        if (node->supervises) {
            channel_send(self->channel, &node->peer, WIRE_MESSAGE(NOTICE, notice, clean));
        }
    }
    free(clean);
}

/* `instance` is NULL for a message of our own. */
void announce_message(struct coordinator *self, const char *instance, const char *text)
{
    json_t *messages = self->frame.messages;
    if (json_array_size(messages) >= MESSAGES_KEPT) {
        json_array_remove(messages, 0);
    }
    json_array_append_new(messages, json_pack("{so ss? so}", "time", report_time(clock_wall_ms()),
                                              "instance", instance, "text", report_string(text)));
    char *line = instance ? alloc_printf("%s says: %s", instance, text) : alloc_copy(text);
    announce(self, line);
    free(line);
    self->job->changed = true;
}

static void put_indented(FILE *out, const char *lines)
{
    while (*lines) {
        int length = (int)strcspn(lines, "\n");
        fprintf(out, "\n  %.*s", length, lines);
        lines += length + (lines[length] == '\n');
    }
}

static char *stacks_name(size_t index)
{
    return alloc_printf("incidents/%zu/stacks.txt", index + 1);
}

void announce_incident(struct coordinator *self, size_t index)
{
    const struct incident *incident = &self->job->incidents.items[index];
    char *text;
    FILE *out = open_memstream(&text, &(size_t){0});
    fprintf(out, "%s: %s", incident_kind_name(incident->kind), incident->summary);
    put_indented(out, incident->details);
    put_indented(out, incident->outcome);
    if (incident->examined && self->examined.count > 0) {
        char *name = stacks_name(index);
        char *stacks = hang_render_stacks(&self->examined);
        if (run_dir_write(self->config->run_dir, name, stacks) == 0) {
            fprintf(out, "\n  all stacks are in %s/%s", self->frame.run_dir, name);
        }
        free(stacks);
        free(name);
    }
    fclose(out);
    announce(self, text);
    free(text);
}

static void put_where_to_look(const struct coordinator *self, FILE *out)
{
    const struct job *job = self->job;
    if (job->incidents.count == 0) {
        return;
    }
    const struct incident *incident = &job->incidents.items[job->incidents.count - 1];
    if (*incident->diagnosis.location) {
        fprintf(out, "\n  at %s", incident->diagnosis.location);
    }
    const char *advice = diagnosis_advice(&incident->diagnosis);
    if (advice && (incident->diagnosis.found || incident->kind == INCIDENT_FAILURE)) {
        fprintf(out, "\n  try: %s", advice);
    }
    if (self->logs && incident->culprits.count > 0) {
        fprintf(out, "\n  log: %s/%s.%d.log", self->logs, incident->culprits.items[0].instance,
                incident->culprits.items[0].attempt);
    } else if (self->logs) {
        fprintf(out, "\n  logs: %s", self->logs);
    }
}

char *announce_summary(const struct coordinator *self)
{
    const struct job *job = self->job;
    char *text;
    FILE *out = open_memstream(&text, &(size_t){0});
    fprintf(out, "job %s after %.1f s",
            job->status == JOB_SUCCEEDED ? "Succeeded"
            : job->status == JOB_FAILED  ? "Failed"
                                         : "Stopped",
            (double)(job->wall_ms - self->frame.started_ms) / 1000);
    if (job->incidents.count > 0 || job->restarts > 0) {
        fprintf(out, ", %zu incident%s and %d job restart%s", job->incidents.count,
                job->incidents.count == 1 ? "" : "s", job->restarts, job->restarts == 1 ? "" : "s");
    }
    if (job->exit_code != 0) {
        fprintf(out, " (exit status %d)", job->exit_code);
    }
    put_indented(out, job->reason);
    if (job->status == JOB_FAILED) {
        put_where_to_look(self, out);
    }
    fprintf(out, "\n  report: %s/report.json", self->frame.run_dir);
    fclose(out);
    return text;
}
