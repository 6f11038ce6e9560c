/* The C API from many threads at once, built with ThreadSanitizer. The library's state is
 * process-wide, so each scene has a process of its own. */
#include "mock_agent.h"
#include "worker/collective.h"

#include <aimaster.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 300 };

static const char *const names[THREADS] = {"save", "evaluate", "compile", "load"};
static pthread_t threads[THREADS];
static pthread_barrier_t start_line;
static void (*work)(const char *name);

/* Relaxed, or they would order the threads and hide the library's races. */
static _Atomic bool done;
static _Atomic unsigned messages_sent;
#define LOAD(variable) atomic_load_explicit(&(variable), memory_order_relaxed)

static void *run_thread(void *name)
{
    pthread_barrier_wait(&start_line);
    work(name);
    return NULL;
}

static void start_threads(void (*body)(const char *name))
{
    work = body;
    pthread_barrier_init(&start_line, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++) {
        REQUIRE(pthread_create(&threads[i], NULL, run_thread, (void *)names[i]) == 0);
    }
    pthread_barrier_wait(&start_line);
}

static void join_threads(void)
{
    done = true;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
}

static void call_everything(const char *name)
{
    aimaster_step(7);
    aimaster_heartbeat();
    REQUIRE(aimaster_section_begin(name, 1000) == 0);
    REQUIRE(aimaster_add_retryable_error(name) == 0);
    REQUIRE(aimaster_report_error(name, AIMASTER_VERDICT_RETRY) == 0);
    REQUIRE(aimaster_set_hang_interval(5000) == 0);
    REQUIRE(aimaster_should_stop() == 0);
    REQUIRE(aimaster_init(NULL) == 0);
    int error = aimaster_message(name);
    REQUIRE(error == 0 || error == -EAGAIN);
    atomic_fetch_add_explicit(&messages_sent, error == 0, memory_order_relaxed);
    struct page *waiting = collective_begin_wait();
    collective_leave(collective_enter(NULL, "barrier", -1));
    collective_end_wait(waiting);
    REQUIRE(aimaster_section_end(name) == 0);
}

static void call_in_rounds(const char *name)
{
    for (int round = 0; round < ROUNDS; round++) {
        call_everything(name);
    }
}

static void call_until_done(const char *name)
{
    do {
        call_everything(name);
        usleep(100);
    } while (!LOAD(done));
}

/* Steps take no lock, so nothing else orders them with what the main thread does. */
static void step_until_done(const char *name)
{
    (void)name;
    do {
        aimaster_step(7);
        aimaster_heartbeat();
        aimaster_should_stop();
        usleep(10);
    } while (!LOAD(done));
}

static void mix_until_done(const char *name)
{
    (name == names[0] || name == names[1] ? call_until_done : step_until_done)(name);
}

static struct page *wait_for_page(void)
{
    struct page *page;
    while (!(page = mock_accept())) {
        usleep(1000);
    }
    return page;
}

static void require_consistent(const struct page *page, unsigned keywords)
{
    REQUIRE(page->step == 7 && page->hang_interval_ms == 5000);
    REQUIRE(page->keyword_count == keywords);
    REQUIRE(page->messages_written == messages_sent);
    for (size_t i = 0; i < PAGE_SECTIONS; i++) {
        REQUIRE(page->sections[i].order == 0);
    }
}

static void first_calls_make_one_page(void)
{
    mock_start();
    start_threads(call_in_rounds);
    struct page *page = wait_for_page();
    join_threads();
    require_consistent(page, THREADS);
    REQUIRE(page->errors == THREADS * ROUNDS);
    REQUIRE(page->collectives_left == THREADS * ROUNDS);
    REQUIRE(!mock_accept());
}

static void a_page_moves_to_a_new_agent_while_in_use(void)
{
    struct page *old = mock_attach();
    old->lease_ms = 1;
    start_threads(mix_until_done);
    struct page *page = wait_for_page();
    join_threads();
    REQUIRE(page->id == old->id);
    require_consistent(page, 2);
}

static void shutdown_and_init_race_with_steps(void)
{
    struct page *page = mock_attach();
    start_threads(step_until_done);
    for (int round = 0; round < ROUNDS; round++) {
        aimaster_shutdown();
        REQUIRE(aimaster_init(NULL) == 0);
        usleep(10);
    }
    join_threads();
    aimaster_step(412);
    REQUIRE(page->step == 412 && !page->finished && !mock_accept());
}

static void step_or_shut_down(const char *name)
{
    if (name == names[0]) {
        aimaster_shutdown();
    } else {
        aimaster_step(7);
    }
}

static void a_shutdown_during_the_first_step_holds(void)
{
    mock_start();
    start_threads(step_or_shut_down);
    join_threads();
    aimaster_step(412);
    const struct page *page = mock_accept();
    REQUIRE(!page || page->step != 412);
}

static void race_on_purpose(const char *name)
{
    static const char *volatile last;
    do {
        last = name;
        usleep(1000);
    } while (last && !LOAD(done));
}

/* Shows that the sanitizer is watching. */
static void a_race_is_reported(void)
{
    start_threads(race_on_purpose);
    sleep(60);
    join_threads();
}

static bool play(void (*scene)(void))
{
    pid_t pid = fork();
    if (pid == 0) {
        scene();
        exit(0);
    }
    int status = -1;
    return waitpid(pid, &status, 0) == pid && status == 0;
}

#define SCENE(function, times)                                                                     \
    {                                                                                              \
#function, function, times                                                                 \
    }

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
        int times;
    } scenes[] = {
        SCENE(first_calls_make_one_page, 10),
        SCENE(shutdown_and_init_race_with_steps, 1),
        SCENE(a_shutdown_during_the_first_step_holds, 200),
    };
    if (argc > 1 && strcmp(argv[1], "--race") == 0) {
        return !play(a_race_is_reported);
    }
    if (argc > 1 && strcmp(argv[1], "--move") == 0) {
        return !play(a_page_moves_to_a_new_agent_while_in_use);
    }
    int failures = 0;
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        bool passed = true;
        for (int time = 0; time < scenes[i].times && passed; time++) {
            passed = play(scenes[i].run);
        }
        fprintf(stderr, "%s: %s\n", passed ? "passed" : "FAILED", scenes[i].name);
        failures += !passed;
    }
    return failures > 0;
}
