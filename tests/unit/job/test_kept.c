#include <criterion/criterion.h>
#include <stdio.h>

#include "base/alloc.h"
#include "job/kept.h"

/* Of a series of four ranks, as one node with two of them reports it. */
#define HALF(series, generation, step, final)                                                      \
    {                                                                                              \
        series, generation, kept_mark(step, final), 4, 2                                           \
    }

static void expect_choice(const struct kept_version *held, size_t count,
                          enum kept_fallback fallback, const char *expected)
{
    struct kept_versions versions = {0};
    kept_versions_copy(&versions, (struct kept_versions){(struct kept_version *)held, count});
    kept_versions_choose(&versions, fallback);
    char text[128] = "";
    ARRAY_EACH (version, versions) {
        snprintf(text + strlen(text), sizeof text - strlen(text), "%d@%d ", (int)version->series,
                 (int)kept_step(version->mark));
    }
    free(versions.items);
    cr_assert_str_eq(text, expected);
}

Test(kept, each_series_resumes_from_its_newest_whole_version_or_falls_back)
{
    const struct kept_version held[] = {
        HALF(1, 5, 9, false), HALF(1, 5, 10, true), HALF(2, 5, 3, false), HALF(2, 5, 4, false),
        HALF(2, 5, 5, false), HALF(1, 5, 9, false), HALF(1, 5, 10, true), HALF(2, 5, 2, false),
        HALF(2, 5, 3, false), HALF(2, 5, 4, false),
    };
    expect_choice(held, COUNT_OF(held), FALLBACK_NONE, "1@10 2@4 ");
    expect_choice(held, COUNT_OF(held), FALLBACK_OLDER, "1@10 2@3 ");
    expect_choice(held, COUNT_OF(held), FALLBACK_CHECKPOINT, "1@10 ");
}

Test(kept, equal_steps_of_two_generations_make_no_version)
{
    const struct kept_version held[] = {HALF(1, 5, 9, false), HALF(1, 6, 9, false)};
    expect_choice(held, COUNT_OF(held), FALLBACK_NONE, "");
}

Test(kept, a_later_generation_wins_even_at_an_earlier_step)
{
    const struct kept_version held[] = {HALF(1, 5, 9, false), HALF(1, 6, 2, false),
                                        HALF(1, 5, 9, false), HALF(1, 6, 2, false)};
    expect_choice(held, COUNT_OF(held), FALLBACK_NONE, "1@2 ");
}
