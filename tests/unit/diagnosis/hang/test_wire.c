#include <criterion/criterion.h>
#include <string.h>

#include "scene.h"
#include "wire/evidence.h"

static const char rich[] =
    "world:3 all_reduce@7=5/4 recv>1=2/1 victim line:last py:/a.py:1:f c:libc.so.6:poll thread "
    "c:a:b child:loader stopped env:0 problem:none; unattached serving running steady:/a.py:f;"
    "all_reduce@7=4/4 member@0 py:/a.py:9:g";

static struct evidence round_trip(struct evidence *evidence)
{
    size_t size;
    void *bytes = evidence_pack(evidence, &size);
    cr_assert_leq(size, EVIDENCE_MAX_SIZE);
    struct evidence copy;
    cr_assert(evidence_unpack(bytes, size, &copy));
    free(bytes);
    evidence_free(evidence);
    return copy;
}

Test(wire, every_field_survives)
{
    struct evidence evidence = scene(rich);
    evidence.items->step = UINT64_MAX;
    evidence.items->section = alloc_copy("save");
    evidence.items->collectives.items->group_size = 2;
    struct evidence_thread *thread = evidence.items->processes.items->threads.items;
    thread[0].holds_gil = true;
    thread[0].wchan = alloc_copy("do_poll");
    thread[1].twins = 7;
    evidence.items->collectives.items->member = 2;
    evidence.items->collectives.items->enqueues = true;
    evidence.items->cuda = (struct evidence_cuda){1, 2, alloc_copy("cudaMemcpy"), 3, 700};
    char *before = hang_render_stacks(&evidence);
    struct evidence copy = round_trip(&evidence);
    char *after = hang_render_stacks(&copy);
    cr_expect_str_eq(after, before);

    const struct evidence_subject *first = copy.items;
    const struct evidence_collective *call = first->collectives.items;
    cr_expect(first->step == UINT64_MAX && first->world_size == 3 && first->pid == 100);
    cr_expect(first->attached && first->stepped && !first->serving);
    cr_expect(call->group == 7 && call->group_size == 2 && call->entered == 5 && call->left == 4);
    cr_expect(call[0].peer == -1 && call[1].peer == 1);
    cr_expect_str_eq(call->kind, "all_reduce");
    cr_expect(call->member == 2 && call->enqueues && !call[1].enqueues);
    cr_expect(first->cuda.launches == 1 && first->cuda.launch_age_ms == 2);
    cr_expect(first->cuda.call_age_ms == 3 && first->cuda.error == 700);
    cr_expect_str_eq(first->cuda.call, "cudaMemcpy");
    cr_expect_str_eq(first->section, "save");
    cr_expect_str_eq(first->last_line, "last");
    cr_expect_str_eq(first->processes.items[1].launcher_rank, "0");
    cr_expect(first->processes.items[1].state == TASK_STOPPED);
    cr_expect(copy.items[1].rank == -1 && copy.items[1].serving);
    cr_expect_eq(copy.items[1].processes.items->threads.items->steady.count, 1);
    free(before);
    free(after);
    evidence_free(&copy);
}

Test(wire, text_comes_out_as_one_clean_line)
{
    struct evidence evidence = scene("line:\033[31ma\xff\r\nb all_reduce=1/1");
    evidence.items->section = memset(alloc(5000), 'x', 4999);
    memset(evidence.items->collectives.items->kind, 'k', 24);
    struct evidence copy = round_trip(&evidence);
    cr_expect_str_eq(copy.items->last_line, "a b");
    cr_expect_eq(strlen(copy.items->section), EVIDENCE_MAX_TEXT);
    cr_expect_eq(strlen(copy.items->collectives.items->kind), 23);
    evidence_free(&copy);
}

Test(wire, a_huge_node_loses_native_frames_before_what_names_the_culprit)
{
    struct evidence evidence = scene("barrier=2/1 py:/a.py:1:f");
    struct evidence_process *process = evidence.items->processes.items;
    for (int i = 0; i < 200; i++) {
        struct evidence_thread thread = {0};
        for (int depth = 0; depth < 200; depth++) {
            ARRAY_PUSH(thread.native,
                       (struct evidence_frame){.function = alloc_printf("%600d", i)});
        }
        ARRAY_PUSH(process->threads, thread);
    }
    struct evidence copy = round_trip(&evidence);
    process = copy.items->processes.items;
    cr_expect_eq(copy.items->collectives.count, 1);
    cr_expect_eq(process->threads.items[0].python.count, 1);
    cr_expect_eq(process->threads.items[1].native.count, 16);
    evidence_free(&copy);
}

Test(wire, nonsense_is_refused)
{
    static const char *const cases[] = {"\x0a\x02\x50\x09",         /* an unknown state */
                                        "\x0a\x02\x18\x03",         /* rank -2 */
                                        "\x0a\x04\x72\x02\x28\x63", /* an unknown task state */
                                        "\x0a\x05\x18"};
    struct evidence out;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_expect(!evidence_unpack(cases[i], strlen(cases[i]), &out), "case %zu", i);
        cr_expect_eq(out.count, 0);
    }
    char many[2 * (EVIDENCE_MAX_SUBJECTS + 1)] = {0};
    for (size_t i = 0; i < sizeof many; i += 2) {
        many[i] = 0x0a;
    }
    cr_expect(!evidence_unpack(many, sizeof many, &out));
    cr_expect(evidence_unpack(many, sizeof many - 2, &out));
    evidence_free(&out);
}

Test(wire, whatever_is_accepted_can_be_judged_and_shown)
{
    struct evidence evidence = scene(rich);
    size_t size;
    uint8_t *bytes = evidence_pack(&evidence, &size);
    evidence_free(&evidence);
    unsigned seed = 1;
    int accepted = 0;
    for (int i = 0; i < 20000; i++) {
        uint8_t *damaged = memcpy(alloc(size), bytes, size);
        for (int flips = 1 + i % 3; flips > 0; flips--) {
            damaged[(size_t)rand_r(&seed) % size] = (uint8_t)rand_r(&seed);
        }
        if (evidence_unpack(damaged, size, &evidence)) {
            accepted++;
            struct hang_diagnosis diagnosis;
            hang_diagnose(&evidence, (enum hang_kind)(i % 3), &diagnosis);
            cr_assert(*diagnosis.summary && !strchr(diagnosis.summary, '\n'));
            hang_diagnosis_free(&diagnosis);
            free(hang_render_stacks(&evidence));
            evidence_free(&evidence);
        }
        free(damaged);
    }
    cr_expect_gt(accepted, 1000);
    free(bytes);
}
