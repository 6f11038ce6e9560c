#include "agent/ports.h"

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

static struct port claim_port(void)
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
            return (struct port){number, claim};
        }
    }
    return (struct port){0, claim};
}

void ports_release(struct ports *ports)
{
    ARRAY_EACH (port, *ports) {
        if (port->claim >= 0) {
            close(port->claim);
        }
    }
    free(ports->items);
    *ports = (struct ports){0};
}

void ports_renew(struct ports *ports, size_t count)
{
    struct ports fresh = {0};
    while (fresh.count < count) {
        ARRAY_PUSH(fresh, claim_port());
    }
    ports_release(ports); /* only now, so that none of them comes up again */
    *ports = fresh;
}
