#include "diagnosis/log/sampler.h"

#include "base/alloc.h"

enum {
    SAMPLER_BLOCK_SIZE = 512 * 1024,
    SAMPLER_BLOCKS = 8,
    SAMPLE_SIZE = 2 * 1024,
    BEFORE_DEATH = 16 * 1024,
    AFTER_DEATH = 32 * 1024,
    /* Past this much, only the last death of each block is read. */
    THOROUGH_SIZE = 32 * 1024 * 1024,
};

struct log_sampler {
    struct log_parser *parser;
    uint64_t added, fed; /* bytes of the log */
    uint64_t read;       /* those that were not skipped */
    uint64_t read_until; /* the end of what follows the last death */
    char blocks[SAMPLER_BLOCKS][SAMPLER_BLOCK_SIZE];
};

struct log_sampler *log_sampler_new(struct log_parser *parser)
{
    struct log_sampler *sampler = alloc(sizeof *sampler);
    sampler->parser = parser;
    return sampler;
}

static char *block_at(struct log_sampler *sampler, uint64_t offset)
{
    return sampler->blocks[offset / SAMPLER_BLOCK_SIZE % SAMPLER_BLOCKS];
}

/* Moves an offset forward to the start of a line, if one is near. */
static size_t line_start(const char *block, size_t offset)
{
    for (size_t at = offset; at > 0 && at < offset + SAMPLE_SIZE / 2 && at < SAMPLER_BLOCK_SIZE;
         at++) {
        if (block[at - 1] == '\n' || block[at - 1] == '\r') {
            return at;
        }
    }
    return offset;
}

/* Reads [from, to) of a block, skipping whatever lies between `*done` and it. */
static void read_part(struct log_sampler *sampler, const char *block, size_t *done, size_t from,
                      size_t to)
{
    from = line_start(block, from);
    to = to < SAMPLER_BLOCK_SIZE ? line_start(block, to) : SAMPLER_BLOCK_SIZE;
    if (from > *done) {
        log_parser_skip(sampler->parser, block + *done, from - *done);
        *done = from;
    }
    if (to > *done) {
        log_parser_feed(sampler->parser, block + *done, to - *done);
        sampler->read += to - *done;
        *done = to;
    }
}

static void sample_block(struct log_sampler *sampler)
{
    static struct pattern death = {
        .source = "Traceback \\(most|terminate called|Fatal Python error|Watchdog caught|"
                  "slurmstepd: |by GPU node|Check failed:|failed \\(exitcode|exited on signal|"
                  "with return code"};
    const char *block = block_at(sampler, sampler->fed);
    size_t first = SAMPLER_BLOCK_SIZE;
    size_t last = 0;
    for (size_t at = 0; pattern_find_in(&death, block + at, SAMPLER_BLOCK_SIZE - at);
         at = last + 1) {
        last = (size_t)(pattern_group(&death, 0).start - block);
        first = first < last && sampler->read < THOROUGH_SIZE ? first : last;
    }
    size_t done = 0;
    size_t carried_over =
        sampler->read_until > sampler->fed ? (size_t)(sampler->read_until - sampler->fed) : 0;
    read_part(sampler, block, &done, 0, carried_over + SAMPLE_SIZE);
    if (first < SAMPLER_BLOCK_SIZE) {
        read_part(sampler, block, &done, first > BEFORE_DEATH ? first - BEFORE_DEATH : 0,
                  last + AFTER_DEATH);
        sampler->read_until = sampler->fed + last + AFTER_DEATH;
    }
    read_part(sampler, block, &done, SAMPLER_BLOCK_SIZE - SAMPLE_SIZE, SAMPLER_BLOCK_SIZE);
    sampler->fed += SAMPLER_BLOCK_SIZE;
}

char *log_sampler_buffer(struct log_sampler *sampler, size_t *capacity)
{
    if (sampler->added - sampler->fed == sizeof sampler->blocks) {
        sample_block(sampler);
    }
    size_t used = sampler->added % SAMPLER_BLOCK_SIZE;
    *capacity = SAMPLER_BLOCK_SIZE - used;
    return block_at(sampler, sampler->added) + used;
}

void log_sampler_add(struct log_sampler *sampler, size_t size)
{
    sampler->added += size;
}

void log_sampler_finish(struct log_sampler *sampler)
{
    for (; sampler->fed < sampler->added; sampler->fed += SAMPLER_BLOCK_SIZE) {
        uint64_t left = sampler->added - sampler->fed;
        log_parser_feed(sampler->parser, block_at(sampler, sampler->fed),
                        left < SAMPLER_BLOCK_SIZE ? (size_t)left : SAMPLER_BLOCK_SIZE);
    }
    free(sampler);
}
