#include "agent/launch/ports.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Clear of torchrun's 29400 and 29500, and of Kubernetes' node ports. */
#define FIRST_PORT 15000
#define PORT_COUNT 14000

static bool is_free(int number)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)number)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return false;
    }
    bool bound = bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
    close(fd);
    return bound;
}

/* Returns the socket whose name claims the port. */
static int claim_port(uint32_t *out)
{
    unsigned start = 0;
    if (getrandom(&start, sizeof start, 0) < 0) {
        start = (unsigned)getpid();
    }
    int claim = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (unsigned i = 0; claim >= 0 && i < PORT_COUNT; i++) {
        int number = FIRST_PORT + (int)((start % PORT_COUNT + i) % PORT_COUNT);
        struct sockaddr_un name = {.sun_family = AF_UNIX};
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "aimaster/port/%d", number);
        if (is_free(number) && bind(claim, (struct sockaddr *)&name, sizeof name) == 0) {
            *out = (uint32_t)number;
            break;
        }
    }
    return claim;
}

struct ports ports_claim(size_t count)
{
    struct ports ports = {alloc(count * sizeof(uint32_t)), alloc(count * sizeof(int)), count};
    for (size_t i = 0; i < count; i++) {
        ports.claims[i] = claim_port(&ports.numbers[i]);
    }
    return ports;
}

void ports_release(struct ports *ports)
{
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->claims[i] >= 0) {
            close(ports->claims[i]);
        }
    }
    free(ports->numbers);
    free(ports->claims);
}
