/* HPE Cray's PALS sets no variable for the size of a launch. It is in the file PALS_APINFO. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/scheduler/internal.h"

/* Where one of the file's arrays lies. */
struct apinfo_table {
    size_t item_size;
    size_t offset;
    int count;
};

/* The start of the file, which is the same in versions 1 and 5 of the format. */
struct header {
    int version;
    size_t file_size;
    struct apinfo_table network_profiles, commands, processes, nodes;
};

struct node_entry {
    int id;
    char host[64];
};

static bool header_is_valid(const struct header *header)
{
    return header->version > 0 && header->nodes.count > 0 &&
           header->processes.count >= header->nodes.count &&
           header->nodes.item_size >= sizeof(struct node_entry) &&
           header->nodes.offset >= sizeof *header && header->nodes.offset < header->file_size;
}

bool pals_read_size(struct launch_size *out)
{
    const char *path = variable_text("PALS_APINFO");
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd < 0) {
        return false;
    }
    struct header header;
    struct node_entry first;
    bool valid = pread(fd, &header, sizeof header, 0) == sizeof header &&
                 header_is_valid(&header) &&
                 pread(fd, &first, sizeof first, (off_t)header.nodes.offset) == sizeof first;
    close(fd);
    if (valid) {
        out->processes = header.processes.count;
        out->nodes = header.nodes.count;
        first.host[sizeof first.host - 1] = '\0';
        TEXT_COPY(out->first_host, first.host);
    }
    return valid;
}
