#include "mock_agent.h"

#include <aimaster.h>
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>

TestSuite(api, .timeout = 120);

static const char *repeated(size_t count)
{
    static char text[2 * PAGE_ERROR_SIZE];
    memset(text, 'x', count);
    text[count] = '\0';
    return text;
}

Test(api, every_call_succeeds_with_no_job)
{
    mock_start();
    unsetenv("AIMASTER_ADDR");
    aimaster_step(1);
    aimaster_heartbeat();
    cr_assert_eq(aimaster_init(NULL), 0);
    cr_assert_eq(aimaster_section_begin("save", 1), 0);
    cr_assert_eq(aimaster_section_end("never opened"), 0);
    cr_assert_eq(aimaster_report_error("oh", AIMASTER_VERDICT_FATAL), 0);
    cr_assert_eq(aimaster_add_retryable_error("oh"), 0);
    cr_assert_eq(aimaster_set_hang_interval(1), 0);
    cr_assert_eq(aimaster_message("hello"), 0);
    cr_assert_eq(aimaster_should_stop(), 0);
    aimaster_shutdown();
    cr_assert_null(mock_accept());
    cr_assert_str_eq(aimaster_version(), AIMASTER_VERSION_TEXT);
}

Test(api, options_outrank_the_environment)
{
    mock_start();
    setenv("AIMASTER_ADDR", "nonsense", 1);
    struct aimaster_options options = {sizeof options, " [::1]:1\r\n", 2, 4};
    cr_assert_eq(aimaster_init(&options), 0);
    struct page *page = mock_accept();
    cr_assert(page->rank == 2 && page->world_size == 4);
    options.rank = 3;
    cr_assert_eq(aimaster_init(&options), 0);
    cr_assert_null(mock_accept());
    cr_assert_eq(page->rank, 2);
}

Test(api, bad_options_are_refused)
{
    mock_start();
    const size_t size = sizeof(struct aimaster_options);
    const struct aimaster_options bad[] = {
        {0, NULL, -1, -1},          {size, NULL, -2, -1},    {size, NULL, 2, 2},
        {size, NULL, -1, 0},        {size, "", -1, -1},      {size, "host", -1, -1},
        {size, ":1", -1, -1},       {size, "host:", -1, -1}, {size, "host:0", -1, -1},
        {size, "h:65536", -1, -1},  {size, "h:1x", -1, -1},  {size, "a b:1", -1, -1},
        {size, "--help:1", -1, -1}, {size, "h:-1", -1, -1},  {size, repeated(999), -1, -1},
    };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        cr_assert_eq(aimaster_init(&bad[i]), -EINVAL, "row %zu", i);
    }
    cr_assert_null(mock_accept());
    cr_assert_eq(aimaster_init(NULL), 0);
    cr_assert_not_null(mock_accept());
}

Test(api, the_same_step_twice_is_progress_twice)
{
    struct page *page = mock_attach();
    cr_assert_eq(page->steps, 0);
    aimaster_step(0);
    aimaster_step(412);
    aimaster_step(412);
    aimaster_heartbeat();
    cr_assert(page->step == 412 && page->steps == 3 && page->activity == 1);
}

Test(api, sections_nest_and_end_in_any_order)
{
    struct page *page = mock_attach();
    const struct page_section *slots = page->sections;
    cr_assert_eq(aimaster_section_begin("eval", 10), 0);
    cr_assert_eq(aimaster_section_begin("save", 20), 0);
    cr_assert_eq(aimaster_section_begin("save", 30), 0);
    cr_assert_eq(aimaster_section_end("eval"), 0);
    cr_assert_eq(aimaster_section_end("eval"), -ENOENT);
    cr_assert_eq(aimaster_section_end("save"), 0);
    cr_assert(slots[0].order == 0 && slots[1].order != 0 && slots[2].order == 0);
    cr_assert_eq(aimaster_section_begin("compile", 40), 0);
    cr_assert(slots[0].order > slots[1].order && slots[0].timeout_ms == 40);
    cr_assert_str_eq(slots[0].name, "compile");
    cr_assert_eq(page->activity, 6);
}

Test(api, sections_have_limits)
{
    mock_attach();
    cr_assert_eq(aimaster_section_begin(NULL, 1), -EINVAL);
    cr_assert_eq(aimaster_section_begin("", 1), -EINVAL);
    cr_assert_eq(aimaster_section_begin("save", 0), -EINVAL);
    cr_assert_eq(aimaster_section_begin(repeated(48), 1), -EINVAL);
    cr_assert_eq(aimaster_section_end(NULL), -EINVAL);
    for (int i = 0; i < PAGE_SECTIONS; i++) {
        cr_assert_eq(aimaster_section_begin(repeated(47), 1), 0);
    }
    cr_assert_eq(aimaster_section_begin("more", 1), -ENOSPC);
    cr_assert_eq(aimaster_section_end(repeated(48)), -ENOENT);
}

Test(api, a_later_step_withdraws_an_error)
{
    struct page *page = mock_attach();
    cr_assert_eq(aimaster_report_error(NULL, AIMASTER_VERDICT_RETRY), -EINVAL);
    cr_assert_eq(aimaster_report_error("oh", (enum aimaster_verdict)3), -EINVAL);
    aimaster_step(1);
    cr_assert_eq(aimaster_report_error("loss is NaN", AIMASTER_VERDICT_FATAL), 0);
    cr_assert_str_eq(page->error, "loss is NaN");
    cr_assert(page->errors == 1 && page->error_verdict == AIMASTER_VERDICT_FATAL);
    cr_assert_eq(page->error_steps, page->steps);
    aimaster_step(2);
    cr_assert_neq(page->error_steps, page->steps);
    cr_assert_eq(aimaster_report_error(repeated(PAGE_ERROR_SIZE), AIMASTER_VERDICT_RETRY), 0);
    cr_assert_eq(strnlen(page->error, PAGE_ERROR_SIZE), PAGE_ERROR_SIZE - 1);
}

Test(api, a_keyword_takes_one_slot_however_often_it_is_added)
{
    struct page *page = mock_attach();
    cr_assert_eq(aimaster_add_retryable_error(""), -EINVAL);
    cr_assert_eq(aimaster_add_retryable_error(repeated(128)), -EINVAL);
    for (size_t i = 0; i < 2 * PAGE_KEYWORDS; i++) {
        cr_assert_eq(aimaster_add_retryable_error(repeated(127 - i % PAGE_KEYWORDS)), 0);
    }
    cr_assert_eq(aimaster_add_retryable_error("more"), -ENOSPC);
    cr_assert_eq(page->keyword_count, PAGE_KEYWORDS);
    cr_assert_str_eq(page->keywords[0], repeated(127));
}

Test(api, unread_messages_are_never_overwritten)
{
    struct page *page = mock_attach();
    cr_assert_eq(aimaster_message(NULL), -EINVAL);
    for (int i = 0; i < PAGE_MESSAGES; i++) {
        cr_assert_eq(aimaster_message(repeated(600)), 0);
    }
    cr_assert_eq(aimaster_message("next"), -EAGAIN);
    cr_assert_str_eq(page->messages[0], repeated(511));
    page->messages_read = 1;
    cr_assert_eq(aimaster_message("next"), 0);
    cr_assert_str_eq(page->messages[0], "next");
    cr_assert_eq(page->messages_written, PAGE_MESSAGES + 1);
}

Test(api, the_interval_goes_out_and_a_stop_comes_in)
{
    struct page *page = mock_attach();
    cr_assert_eq(aimaster_set_hang_interval(90000), 0);
    cr_assert_eq(page->hang_interval_ms, 90000);
    cr_assert_not(page->polls_stop);
    cr_assert_eq(aimaster_should_stop(), 0);
    cr_assert(page->polls_stop);
    page->stop_requested = 7;
    cr_assert_eq(aimaster_should_stop(), 1);
}

Test(api, calls_after_shutdown_do_nothing_until_init)
{
    struct page *page = mock_attach();
    aimaster_shutdown();
    aimaster_step(5);
    cr_assert_eq(aimaster_message("late"), 0);
    cr_assert(page->finished && page->steps == 0 && page->messages_written == 0);
    cr_assert_eq(aimaster_init(NULL), 0);
    cr_assert_not(page->finished);
    aimaster_step(6);
    cr_assert_eq(page->step, 6);
    cr_assert_null(mock_accept());
}
