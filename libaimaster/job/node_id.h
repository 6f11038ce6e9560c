#pragma once

/* Identifies one agent process, or one command that queries the coordinator. */
struct node_id {
    unsigned char bytes[16];
};
