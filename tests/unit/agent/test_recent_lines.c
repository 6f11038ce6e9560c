#include <criterion/criterion.h>
#include <stdio.h>

#include "agent/launch/recent_lines.h"
#include "base/alloc.h"

#define NOW_S 1750000000

static bool is_new(struct recent_lines *recent, const char *line)
{
    return recent_lines_add(recent, line, strlen(line), NOW_S);
}

static bool second_is_new(const char *const pair[2])
{
    struct recent_lines recent = {0};
    cr_assert(is_new(&recent, pair[0]), "%s", pair[0]);
    return is_new(&recent, pair[1]);
}

Test(recent_lines, timestamps_make_no_line_new)
{
    static const char *const pairs[][2] = {
        {"2025-03-14 02:11:07,482 WARNING stalled\n", "2025-03-14 02:11:09,001 WARNING stalled\n"},
        {"2025-03-14T23:59:59.9Z stalled\n", "2025-03-15T00:00:01.1Z stalled\n"},
        {"[W314 02:11:07.482913004 a.cpp:616] x\n", "[W314 02:11:08.000000001 a.cpp:616] x\n"},
        {"Fri Mar 14 02:11:07 UTC 2025 waiting\n", "Fri Mar 14 02:12:00 UTC 2025 waiting\n"},
        {"1750000000.123456 waiting\n", "1750000003.5 waiting\n"},
        {"ts=1750000000123 waiting\n", "ts=1750000001456 waiting\n"},
        {"[    9.123] waiting\n", "[   10.456] waiting\n"},
        {" 40%|####  | 4/10 [00:12<00:30, 1.2it/s]\r",
         " 40%|####  | 4/10 [01:02<00:30, 1.2it/s]\r"},
        {"elapsed 0:00:09 waiting\n", "elapsed 1:00:10   waiting\r"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        cr_expect_not(second_is_new(pairs[i]), "%s", pairs[i][1]);
    }
}

Test(recent_lines, any_other_number_does)
{
    static const char *const pairs[][2] = {
        {"step 1 loss 2.5\n", "step 2 loss 2.5\n"},
        {"02:11:07 step 1\n", "02:11:07 step 2\n"},
        {"step:10 loss:2.5\n", "step:11 loss:2.5\n"},
        {"tokens 1500000000\n", "tokens 1500004096\n"},
        {"[12] done\n", "[13] done\n"},
        {"0.512\n", "0.498\n"},
        {"3:100\n", "3:101\n"},
        {" 40%|####  | 4/10 [00:12<00:30]\r", " 50%|##### | 5/10 [00:12<00:30]\r"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        cr_expect(second_is_new(pairs[i]), "%s", pairs[i][1]);
    }
}

Test(recent_lines, blank_lines_are_not_new)
{
    struct recent_lines recent = {0};
    cr_assert_not(is_new(&recent, " \t\r"));
    cr_assert_not(is_new(&recent, "02:11:07\n"));
}

static int count_new(int cycle)
{
    struct recent_lines recent = {0};
    int count = 0;
    for (int i = 0; i < 3 * cycle; i++) {
        char line[32];
        snprintf(line, sizeof line, "line %d\n", i % cycle);
        count += is_new(&recent, line);
    }
    return count;
}

Test(recent_lines, a_repeated_traceback_is_old_but_each_epochs_batches_are_new)
{
    cr_assert_eq(count_new(30), 30);
    cr_assert_eq(count_new(100), 300);
}
