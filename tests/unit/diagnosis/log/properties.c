/* What must hold for any log. The seeds are fixed, so a failure repeats. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "cases.h"
#include "diagnosis/log/parser.h"
#include "diagnosis/log/signatures.h"

enum { SEEDS = 8 };

static uint64_t state;

static size_t below(size_t limit)
{
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(state >> 33) % limit;
}

#define ONE_OF(array) ((array)[below(COUNT_OF(array))])

typedef void rewrite(FILE *out, const char *log, size_t size);

static void expect_unchanged_in(const char *name, rewrite *change)
{
    json_t *cases = cases_load(name);
    for (size_t i = 0; i < json_array_size(cases) * SEEDS; i++) {
        const json_t *item = json_array_get(cases, i / SEEDS);
        struct death death = case_death(item);
        struct diagnosis before = diagnose_death(death, NULL);
        char *text;
        size_t size;
        FILE *out = open_memstream(&text, &size);
        state = i;
        change(out, death.output, death.output_size);
        fclose(out);
        death.output = text;
        death.output_size = size;
        struct diagnosis after = diagnose_death(death, NULL);
        cr_expect(before.verdict == after.verdict && before.blame == after.blame &&
                      strcmp(before.fingerprint, after.fingerprint) == 0,
                  "%s, seed %zu: \"%s\" became \"%s\"", case_text(item, "id"), i, before.error,
                  after.error);
        free(text);
    }
    json_decref(cases);
}

static void expect_unchanged(rewrite *change)
{
    expect_unchanged_in("errors.jsonl", change);
    expect_unchanged_in("real.jsonl", change);
}

static void add_prefixes(FILE *out, const char *log, size_t size)
{
    static const char *const prefixes[] = {"[worker-0] ",
                                           "[default3]:",
                                           "2025-03-14T02:11:07.123456789Z ",
                                           "node-7: ",
                                           "[pod/job-worker-2/main] ",
                                           "(Trainer pid=812, ip=127.0.0.3) ",
                                           "trainer-1  | ",
                                           "2025-03-14T02:11:07.1+08:00 stderr F "};
    const char *prefix = ONE_OF(prefixes);
    for (size_t i = 0; i < size; i++) {
        fputs(i == 0 || log[i - 1] == '\n' ? prefix : "", out);
        fputc(log[i], out);
    }
}

Test(properties, prefixes_change_nothing)
{
    expect_unchanged(add_prefixes);
}

static void add_colours_and_crlf(FILE *out, const char *log, size_t size)
{
    static const char *const colours[] = {"\033[0m", "\033[1;31m", "\033[38;5;208m", "\033[K"};
    bool coloured = memchr(log, '\033', size);
    for (size_t i = 0; i < size; i++) {
        fputs(!coloured && below(20) == 0 ? ONE_OF(colours) : "", out);
        fputs(log[i] == '\n' ? "\r" : "", out);
        fputc(log[i], out);
    }
}

Test(properties, colours_and_crlf_change_nothing)
{
    expect_unchanged(add_colours_and_crlf);
}

/* A tail starts anywhere: in a line, a character or an earlier, survived error. */
static void add_cut_history(FILE *out, const char *log, size_t size)
{
    static const char *const events[] = {
        CAUGHT("ConnectionResetError: [Errno 104] Connection reset by peer"),
        CAUGHT("torch.OutOfMemoryError: CUDA out of memory."),
        CAUGHT("KeyError: 'caption'"),
        "error: No such file or directory\n",
        "node-a:8:8 [1] NCCL WARN Call to ibv_open_device failed\n",
        "\xe6\x8d\x9f\xe5\xa4\xb1 \xff\xfe\x80\n",
        " 26%|\xe2\x96\x88  | 13/50 [00:54<01:07,  2.01it/s]\r",
    };
    const char *first = ONE_OF(events);
    fputs(first + below(strlen(first)), out);
    for (size_t count = below(30); count > 0; count--) {
        fputs(STEPS, out);
        fputs(ONE_OF(events), out);
    }
    fputs(STEPS, out);
    fwrite(log, 1, size, out);
}

Test(properties, earlier_output_and_where_it_is_cut_change_nothing)
{
    expect_unchanged(add_cut_history);
}

static void add_shutdown_noise(FILE *out, const char *log, size_t size)
{
    static const char *const noise[] = {
        "\n",
        "wandb: Synced 5 files\n",
        "node-a:8:8 [1] NCCL INFO comm 0x55 rank 1 - Abort COMPLETE\n",
        "frame #3: <unknown function> + 0x5f89 (0x7f31a2db51a5 in libtorch_cuda.so)\n",
        "resource_tracker.py:254: UserWarning: resource_tracker: 1 leaked semaphore objects\n",
        "W0314 02:11:09.113000 40 api.py:897] Sending process 41 closing signal SIGTERM\n",
    };
    fwrite(log, 1, size, out);
    fputc('\n', out);
    for (size_t count = below(600); count > 0; count--) {
        fputs(ONE_OF(noise), out);
    }
}

Test(properties, shutdown_noise_changes_nothing)
{
    expect_unchanged(add_shutdown_noise);
}

Test(properties, the_size_of_the_pieces_changes_nothing)
{
    json_t *cases = cases_load("errors.jsonl");
    for (size_t i = 0; i < json_array_size(cases); i++) {
        struct death death = case_death(json_array_get(cases, i));
        struct log_parser *parser = log_parser_new(&death);
        state = i;
        for (size_t at = 0, size; at < death.output_size; at += size) {
            size = 1 + below(death.output_size - at < 40 ? death.output_size - at : 40);
            log_parser_feed(parser, death.output + at, size);
        }
        struct diagnosis pieces;
        struct evidence_lines evidence;
        log_parser_finish(parser, &pieces, &evidence);
        cr_expect_str_eq(pieces.error, diagnose_death(death, NULL).error);
    }
    json_decref(cases);
}

Test(properties, any_bytes_give_a_well_formed_diagnosis)
{
    static char bytes[20000];
    json_t *cases = cases_load("errors.jsonl");
    for (uint64_t seed = 0; seed < 1000; seed++) {
        state = seed;
        size_t size = below(sizeof bytes);
        for (size_t at = 0; at < size;) {
            struct death donor = case_death(json_array_get(cases, below(json_array_size(cases))));
            size_t from = below(donor.output_size + 1);
            bool random = below(4) == 0;
            for (size_t count = below(400); count > 0 && at < size; count--, from++) {
                bytes[at++] = (char)(random || from >= donor.output_size ? (int)below(256)
                                                                         : donor.output[from]);
            }
        }
        struct death death = {.output = bytes,
                              .output_size = size,
                              .exit_code = (int)below(257) - 1,
                              .alive = below(4) == 0};
        struct diagnosis diagnosis = diagnose_death(death, NULL);
        cr_expect_eq(strspn(diagnosis.fingerprint, "0123456789abcdef"), 8);
        cr_expect(*diagnosis.error && *diagnosis.category, "seed %d", (int)seed);
        cr_expect_null(strpbrk(diagnosis.error, "\n\r\033"));
    }
    json_decref(cases);
}

/* A phrase that an earlier row always matches first is either useless or in the wrong row. */
Test(properties, every_phrase_finds_its_own_meaning)
{
    for (size_t i = 0; i < signature_count; i++) {
        char *row = alloc_copy(signatures[i].phrases);
        for (char *rest = row, *phrase; (phrase = strsep(&rest, "|"));) {
            cr_expect_geq(strcspn(phrase, "*"), 4, "\"%s\" is too short", phrase);
            const struct signature *found = phrases_find(phrase, strlen(phrase)).match.signature;
            cr_expect_eq(found, &signatures[i], "\"%s\" is hidden", phrase);
        }
        free(row);
    }
}
