/* The store's answers to the ranks. */
#pragma once

#include "kept/slots.h"

struct kept_server {
    struct kept_slots slots;
    uint64_t generation; /* whose choice has been applied to the slots */
    ARRAY(char *) warnings;
};

/* Applies the agent's choice of versions, if it has made a new one. */
void requests_apply_choice(struct kept_server *server);

/* `pid` is the rank's. */
struct kept_reply requests_answer(struct kept_server *server, const struct kept_request *request,
                                  pid_t pid);
