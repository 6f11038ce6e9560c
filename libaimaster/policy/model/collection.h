/* Requests to the agents for samples and stacks, and what is kept of their answers. */
#pragma once

#include "policy/model/state.h"

void stack_diagnosis_free(struct stack_diagnosis *stacks);
void collection_open(struct job *job, enum collection_phase phase, enum incident_kind kind,
                     struct instance *subject);
void collection_close(struct job *job);

/* Forgets the evidence about the current failure. */
void root_cause_reset(struct job *job);
