#include "mock_agent.h"

#include <aimaster.h>
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(attach, .timeout = 120);

/* The wait status of a forked child that runs `body`. */
static int in_child(void (*body)(void))
{
    pid_t pid = fork();
    if (pid == 0) {
        body();
        _exit(0);
    }
    int status = -1;
    cr_assert_eq(waitpid(pid, &status, 0), pid);
    return status;
}

static int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) {
        count += fcntl(fd, F_GETFD) >= 0;
    }
    return count;
}

Test(attach, the_first_step_hands_over_a_page_and_keeps_nothing)
{
    clearenv();
    setenv("RANK", "3", 1);
    setenv("RANKING", "not this", 1);
    setenv("AIMASTER_TOKEN", "nor this", 1);
    setenv("TORCHELASTIC_RUN_ID", "a", 1);
    mock_start();
    int descriptors = count_descriptors();
    errno = EDOM;
    aimaster_step(1);
    cr_assert_eq(errno, EDOM);
    cr_assert_eq(count_descriptors(), descriptors);
    struct page *page = mock_accept();
    cr_assert(page->magic == PAGE_MAGIC && page->version == PAGE_VERSION && page->id != 0);
    cr_assert(page->rank == -1 && page->world_size == -1 && page->step == 1);
    const char expected[] = "RANK=3\0TORCHELASTIC_RUN_ID=a\0";
    cr_assert_arr_eq(page->environment, expected, sizeof expected);
    cr_assert(mock_got_stderr());
}

Test(attach, a_variable_too_long_for_the_page_is_left_out)
{
    static char huge[PAGE_ENVIRONMENT_SIZE];
    memset(huge, 'x', sizeof huge - 1);
    clearenv();
    setenv("TF_CONFIG", huge, 1);
    setenv("RANK", "1", 1);
    cr_assert_arr_eq(mock_attach()->environment, "RANK=1\0", sizeof "RANK=1\0");
}

static void step_without_stderr(void)
{
    close(STDERR_FILENO);
    aimaster_step(1);
}

Test(attach, a_closed_standard_error_is_not_sent)
{
    mock_start();
    cr_assert_eq(in_child(step_without_stderr), 0);
    cr_assert_eq(mock_accept()->step, 1);
    cr_assert_not(mock_got_stderr());
}

static void step_under_a_file_size_limit(void)
{
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096});
    errno = EDOM;
    aimaster_step(1);
    _exit(errno == EDOM && aimaster_init(NULL) == -EFBIG ? 0 : 1);
}

Test(attach, a_file_size_limit_does_not_kill_the_host)
{
    mock_start();
    cr_assert_eq(in_child(step_under_a_file_size_limit), 0);
    cr_assert_null(mock_accept());
}

static struct page *step_until_handed_over(void)
{
    struct page *page = NULL;
    while (!page) {
        usleep(10000);
        errno = EDOM;
        aimaster_step(9);
        cr_assert_eq(errno, EDOM);
        page = mock_accept();
    }
    return page;
}

Test(attach, an_expired_lease_hands_over_a_copy_and_only_once)
{
    setenv("RANK", "3", 1);
    struct page *old = mock_attach();
    cr_assert_eq(aimaster_section_begin("save", 5), 0);
    old->lease_ms = 1;
    struct page *page = step_until_handed_over();
    cr_assert_eq(page->id, old->id);
    cr_assert_eq(page->steps, old->steps + 1);
    cr_assert_str_eq(page->sections[0].name, "save");
    cr_assert_arr_eq(page->environment, old->environment, sizeof page->environment);
    page->lease_ms = 1;
    aimaster_step(10);
    cr_assert_eq(page->step, 10);
    cr_assert_null(mock_accept());
}

static void step_77(void)
{
    aimaster_step(77);
}

Test(attach, a_forked_child_is_another_rank)
{
    struct page *parent = mock_attach();
    aimaster_step(1);
    cr_assert_eq(in_child(step_77), 0);
    struct page *child = mock_accept();
    cr_assert(parent->step == 1 && !parent->exited);
    cr_assert(child->step == 77 && child->steps == 1 && child->id != parent->id);
}

static void exit_3(void)
{
    aimaster_heartbeat();
    aimaster_shutdown();
    exit(256 + 3);
}

static void exit_4_at_once(void)
{
    aimaster_heartbeat();
    _exit(4);
}

static void crash_in_an_exit_handler(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGABRT, SIG_DFL);
    atexit(abort);
    aimaster_heartbeat();
    exit(0);
}

Test(attach, an_exit_leaves_its_status_and_a_crash_leaves_none)
{
    mock_start();
    cr_assert_eq(in_child(exit_3), W_EXITCODE(3, 0));
    struct page *page = mock_accept();
    cr_assert(page->exited && page->exit_status == 3 && page->finished);
    cr_assert_eq(in_child(exit_4_at_once), W_EXITCODE(4, 0));
    page = mock_accept();
    cr_assert(page->exited && page->exit_status == 4 && !page->finished);
    cr_assert_eq(WTERMSIG(in_child(crash_in_an_exit_handler)), SIGABRT);
    cr_assert_not(mock_accept()->exited);
}

Test(attach, the_exit_of_a_vforked_child_is_not_the_ranks)
{
    struct page *page = mock_attach();
    pid_t pid = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork): it is under test.
    if (pid == 0) {
        _exit(127);
    }
    cr_assert_eq(waitpid(pid, NULL, 0), pid);
    cr_assert_not(page->exited);
}

/* Runs past the first lease, so that it is the agent's renewal that counts. */
static void step_with_system_calls_forbidden(void)
{
    aimaster_init(NULL);
    struct page *page = mock_accept();
    usleep((PAGE_LEASE_MS + 100) * 1000);
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) != 0 ||
        prctl(PR_SET_SECCOMP, (unsigned long)SECCOMP_MODE_FILTER, &filter) != 0) {
        _exit(2);
    }
    for (uint64_t step = 1; step <= 100000; step++) {
        aimaster_step(step);
        aimaster_heartbeat();
    }
    syscall(SYS_exit_group, page->step != 100000 || aimaster_should_stop());
}

Test(attach, a_step_makes_no_system_call)
{
    mock_start();
    cr_assert_eq(in_child(step_with_system_calls_forbidden), 0);
}

static void *use_everything(void *done)
{
    for (uint64_t step = 0; !*(_Atomic bool *)done; step++) {
        aimaster_step(step);
        aimaster_section_begin("save", 1);
        aimaster_section_end("save");
        aimaster_message("hello");
    }
    return NULL;
}

static void send_a_message(void)
{
    _exit(aimaster_message("from the child"));
}

Test(attach, threads_share_one_page_through_shutdowns_and_forks)
{
    mock_start();
    _Atomic bool done = false;
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) {
        cr_assert_eq(pthread_create(&threads[i], NULL, use_everything, &done), 0);
    }
    cr_assert_eq(aimaster_init(NULL), 0);
    struct page *page = mock_accept();
    for (int i = 0; i < 20; i++) {
        aimaster_shutdown();
        cr_assert_eq(aimaster_init(NULL), 0);
        cr_assert_eq(in_child(send_a_message), 0);
        cr_assert_str_eq(mock_accept()->messages[0], "from the child");
    }
    done = true;
    for (int i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
    }
    aimaster_step(412);
    cr_assert_eq(page->step, 412);
    cr_assert_null(mock_accept());
}
