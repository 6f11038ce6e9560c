#include "policy/model/output.h"

void job_output_clear(struct job_output *output)
{
    ARRAY_EACH (action, output->actions) {
        free(action->text);
    }
    ARRAY_EACH (event, output->events) {
        free(event->text);
    }
    output->actions.count = output->events.count = 0;
}

void job_output_free(struct job_output *output)
{
    job_output_clear(output);
    free(output->actions.items);
    free(output->events.items);
}

void job_act(struct job *job, struct action action)
{
    ARRAY_PUSH(job->output->actions, action);
}

void job_emit(struct job *job, struct job_event event)
{
    ARRAY_PUSH(job->output->events, event);
}

void job_notice(struct job *job, char *text)
{
    job_emit(job, (struct job_event){.kind = JOB_EVENT_NOTICE, .text = text});
}

void job_warn(struct job *job, char *text)
{
    job_emit(job, (struct job_event){.kind = JOB_EVENT_WARNING, .text = text});
}
