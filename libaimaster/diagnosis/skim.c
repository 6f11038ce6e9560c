#include "diagnosis/skim.h"

#include "base/alloc.h"

enum {
    SKIM_BLOCK_SIZE = 512 * 1024,
    SKIM_BLOCKS = 8,
    SAMPLE_SIZE = 2 * 1024,
    BEFORE_DEATH = 16 * 1024,
    AFTER_DEATH = 32 * 1024,
    /* Past this much, only the last death of each block is read. */
    THOROUGH_SIZE = 32 * 1024 * 1024,
};

struct skim {
    struct transcript *transcript;
    uint64_t added, fed; /* bytes of the log */
    uint64_t read;       /* those that were not skipped */
    uint64_t read_until; /* the end of what follows the last death */
    char blocks[SKIM_BLOCKS][SKIM_BLOCK_SIZE];
};

struct skim *skim_new(struct transcript *transcript)
{
    struct skim *skim = alloc(sizeof *skim);
    skim->transcript = transcript;
    return skim;
}

static char *block_at(struct skim *skim, uint64_t offset)
{
    return skim->blocks[offset / SKIM_BLOCK_SIZE % SKIM_BLOCKS];
}

/* Moves an offset forward to the start of a line, if one is near. */
static size_t line_start(const char *block, size_t offset)
{
    for (size_t at = offset; at > 0 && at < offset + SAMPLE_SIZE / 2 && at < SKIM_BLOCK_SIZE;
         at++) {
        if (block[at - 1] == '\n' || block[at - 1] == '\r') {
            return at;
        }
    }
    return offset;
}

/* Reads [from, to) of a block, skipping whatever lies between `*done` and it. */
static void read_part(struct skim *skim, const char *block, size_t *done, size_t from, size_t to)
{
    from = line_start(block, from);
    to = to < SKIM_BLOCK_SIZE ? line_start(block, to) : SKIM_BLOCK_SIZE;
    if (from > *done) {
        transcript_skip(skim->transcript, block + *done, from - *done);
        *done = from;
    }
    if (to > *done) {
        transcript_feed(skim->transcript, block + *done, to - *done);
        skim->read += to - *done;
        *done = to;
    }
}

static void skim_block(struct skim *skim)
{
    static struct pattern death = {
        .source = "Traceback \\(most|terminate called|Fatal Python error|Watchdog caught|"
                  "slurmstepd: |by GPU node|Check failed:|failed \\(exitcode|exited on signal|"
                  "with return code"};
    const char *block = block_at(skim, skim->fed);
    size_t first = SKIM_BLOCK_SIZE;
    size_t last = 0;
    for (size_t at = 0; pattern_find_in(&death, block + at, SKIM_BLOCK_SIZE - at); at = last + 1) {
        last = (size_t)(pattern_group(&death, 0).start - block);
        first = first < last && skim->read < THOROUGH_SIZE ? first : last;
    }
    size_t done = 0;
    size_t owed = skim->read_until > skim->fed ? (size_t)(skim->read_until - skim->fed) : 0;
    read_part(skim, block, &done, 0, owed + SAMPLE_SIZE);
    if (first < SKIM_BLOCK_SIZE) {
        read_part(skim, block, &done, first > BEFORE_DEATH ? first - BEFORE_DEATH : 0,
                  last + AFTER_DEATH);
        skim->read_until = skim->fed + last + AFTER_DEATH;
    }
    read_part(skim, block, &done, SKIM_BLOCK_SIZE - SAMPLE_SIZE, SKIM_BLOCK_SIZE);
    skim->fed += SKIM_BLOCK_SIZE;
}

char *skim_room(struct skim *skim, size_t *capacity)
{
    if (skim->added - skim->fed == sizeof skim->blocks) {
        skim_block(skim);
    }
    size_t used = skim->added % SKIM_BLOCK_SIZE;
    *capacity = SKIM_BLOCK_SIZE - used;
    return block_at(skim, skim->added) + used;
}

void skim_add(struct skim *skim, size_t size)
{
    skim->added += size;
}

void skim_finish(struct skim *skim)
{
    for (; skim->fed < skim->added; skim->fed += SKIM_BLOCK_SIZE) {
        uint64_t left = skim->added - skim->fed;
        transcript_feed(skim->transcript, block_at(skim, skim->fed),
                        left < SKIM_BLOCK_SIZE ? (size_t)left : SKIM_BLOCK_SIZE);
    }
    free(skim);
}
