/* The real policy and monitor, with simulated agents and clocks: jobs too large or long to run.
 *
 *     scene RUN_DIR RANKS FLAGS ACT...
 *
 * There are eight ranks to a node, and they take ten steps a second. The acts:
 *     idle=S, train=S   S seconds pass
 *     slow=R, crash=R   rank R becomes a straggler, or has a GPU fault
 *     mute=R            rank R alone makes no progress
 *     blame=R           the stacks of a hang will point at rank R
 *     say=N             an instance sends N messages
 *     die               the coordinator is replaced, and its files are all that is left of it
 *     finish            every instance exits 0
 *     stall             the coordinator's thread waits for a line on standard input
 *     serve             --http, in real time, until standard input ends; then prints its cost */
#include <signal.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/options.h"
#include "cli/values.h"
#include "monitor/monitor.h"
#include "policy/step.h"
#include "wire/address.h"

#define START_WALL_MS UINT64_C(1741917600000)
#define CHECKPOINT_STEPS 1000
#define RANKS_A_NODE 8

static const struct diagnosis ecc = {.found = true,
                                     .verdict = VERDICT_RETRY,
                                     .blame = BLAME_ROOT,
                                     .rank = -1,
                                     .category = "gpu_hardware",
                                     .fingerprint = "9c1e5f0a",
                                     .error = "CUDA error: uncorrectable ECC error encountered"};

static struct job *job;
static struct monitor *monitor;
static struct monitor_config config;
static int slow_rank = -1;
static int mute_rank = -1;
static int blamed_rank;

static struct job_output output;

static struct job_reply give(const struct job_input *input)
{
    return job_step(job, job_last_time(job), input, &output);
}

static int rank_of(const struct instance *instance)
{
    return (int)strtol(strchr(instance->name, '-') + 1, NULL, 10);
}

static void sample(struct instance *instance, bool stepping)
{
    if (instance->state != INSTANCE_RUNNING) {
        return;
    }
    int rank = rank_of(instance);
    stepping &= rank != mute_rank;
    uint64_t taken = stepping ? 10 : 0;
    uint64_t steps = instance->sample.steps + taken;
    give(JOB_INPUT(RANK_SAMPLE, .instance = instance, .rank = rank,
                   .rank_sample = &(struct rank){.step = instance->ranks.items[0].step + taken,
                                                 .steps = steps,
                                                 .step_us = 100000,
                                                 .outside_us = rank == slow_rank ? 80000 : 50000}));
    uint64_t idle_ms = stepping ? 0 : job->now_ms - instance->progress_ms;
    give(JOB_INPUT(SAMPLE, .instance = instance, .node = instance->node,
                   .sample = &(struct progress_sample){
                       .fresh = stepping,
                       .idle_ms = idle_ms,
                       .step_idle_ms = idle_ms,
                       .computing_idle_ms = idle_ms,
                       .steps = steps,
                       .cpu_ms = steps * (uint64_t)(180 + rank % 7 * 5),
                       .memory_bytes = (uint64_t)(9000 + rank % 5 * 300) << 20}));
}

static void start(struct instance *instance)
{
    uint64_t step = instance->ranks.count ? instance->ranks.items[0].step : 0;
    give(JOB_INPUT(STARTED, .instance = instance, .pid = 100));
    give(JOB_INPUT(RANK_ATTACHED, .instance = instance, .rank = rank_of(instance), .pid = 100));
    give(JOB_INPUT(RANK_SAMPLE, .instance = instance, .rank = rank_of(instance),
                   .rank_sample = &(struct rank){.step = step - step % CHECKPOINT_STEPS}));
}

static void answer_with_stacks(uint64_t id)
{
    const struct instance *instance = job->instances.items[blamed_rank];
    struct culprit culprit = {.rank = blamed_rank, .attempt = instance->attempt};
    TEXT_COPY(culprit.instance, instance->name);
    TEXT_COPY(culprit.node, instance->node_name);
    struct stack_diagnosis *stacks = alloc(sizeof *stacks);
    *stacks = (struct stack_diagnosis){
        .category = "stuck_rank",
        .summary = alloc_printf("%s has not entered all_reduce", instance->name),
        .details = alloc_copy("")};
    ARRAY_PUSH(stacks->culprits, culprit);
    give(JOB_INPUT(STACKS, .id = id, .stacks = stacks));
}

static void obey(const struct action *action)
{
    if (action->kind == ACTION_START) {
        start(action->instance);
    } else if (action->kind == ACTION_STOP) {
        give(JOB_INPUT(GONE, .instance = action->instance));
    } else if (action->kind == ACTION_COLLECT) {
        answer_with_stacks(action->id);
    } else if (action->kind == ACTION_SAMPLE) {
        ARRAY_EACH (instance, job->instances) {
            sample(*instance, false);
        }
        give(JOB_INPUT(ALL_SAMPLED, .id = action->id));
    }
}

static void settle(void)
{
    for (size_t done = 0, told = 0; done < output.actions.count || told < output.events.count;) {
        monitor_take_events(monitor, output.events.items + told, output.events.count - told);
        told = output.events.count;
        for (size_t end = output.actions.count; done < end; done++) {
            struct action action = output.actions.items[done]; /* obeying may move the list */
            obey(&action);
        }
    }
    job_output_clear(&output);
    monitor_tick(monitor);
}

static void advance(uint64_t duration_ms)
{
    struct job_time time = {job->now_ms + duration_ms, job->wall_ms + duration_ms};
    job_step(job, time, JOB_INPUT(TICK), &output);
}

static void pass(int seconds, bool stepping)
{
    for (int second = 0; second < seconds; second++) {
        advance(SECONDS(1));
        for (struct node *node = job->cluster.nodes; node; node = node->hh.next) {
            give(JOB_INPUT(NODE_HEARD, .node = node));
        }
        ARRAY_EACH (instance, job->instances) {
            sample(*instance, stepping);
        }
        settle();
    }
}

/* On each node, GPU 0 is idle, GPU 1 gives no temperature, and GPU 7 is the hottest. */
static void add_gpus(struct node *node)
{
    struct gpu_reading gpus[RANKS_A_NODE];
    for (int i = 0; i < RANKS_A_NODE; i++) {
        gpus[i] = (struct gpu_reading){.index = i,
                                       .utilization_percent = i ? 96 : 0,
                                       .memory_used_bytes = INT64_C(60) << 30,
                                       .memory_total_bytes = INT64_C(80) << 30,
                                       .temperature_c = i == 1 ? -1 : 60 + i};
    }
    node_set_gpus(node, gpus, RANKS_A_NODE);
}

static void join(struct topology *topology, int ranks)
{
    topology->nodes = (ranks + RANKS_A_NODE - 1) / RANKS_A_NODE;
    ARRAY_PUSH(topology->roles, (struct topology_role){"worker", ranks});
    for (int rank = 0; rank < topology->nodes; rank++) {
        char *name = alloc_printf("gpu-%04d", rank);
        struct join_request request = {
            .name = name, .logs = "", .job_id = "", .topology = topology, .rank = rank};
        memcpy(request.id.bytes, &rank, sizeof rank);
        add_gpus(give(JOB_INPUT(JOIN, .join = &request)).node);
        free(name);
    }
    settle();
}

static double thread_ms(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static void on_serving(evutil_socket_t fd, short what, void *serving)
{
    if (what & EV_READ) {
        *(bool *)serving = read(fd, &(char){0}, 1) > 0;
    }
    job->now_ms += TICK_MS; /* with no tick of the policy, so that only the monitor is timed */
    job->hang.progress_ms += TICK_MS;
    monitor_tick(monitor);
}

static void serve(void)
{
    bool serving = true;
    struct event *tick =
        event_new(config.base, STDIN_FILENO, EV_READ | EV_PERSIST, on_serving, &serving);
    struct timeval period = clock_timeval(TICK_MS);
    event_add(tick, &period);
    printf("serving %s\n", config.options->address);
    fflush(stdout);
    double longest_ms = 0;
    double first_ms = thread_ms();
    uint64_t began_ms = clock_monotonic_ms();
    while (serving) {
        double before_ms = thread_ms();
        event_base_loop(config.base, EVLOOP_ONCE);
        longest_ms = MAX(longest_ms, thread_ms() - before_ms);
    }
    printf("the coordinator's thread: %.3f%% of a core, and %.2f ms at a stretch\n",
           100 * (thread_ms() - first_ms) / (double)(clock_monotonic_ms() - began_ms), longest_ms);
    event_free(tick);
}

static void act(char *word)
{
    const char *name = strsep(&word, "=");
    int value = word ? (int)strtol(word, NULL, 10) : 0;
    if (strcmp(name, "idle") == 0 || strcmp(name, "train") == 0) {
        pass(value, strcmp(name, "train") == 0);
    } else if (strcmp(name, "slow") == 0) {
        slow_rank = value;
    } else if (strcmp(name, "mute") == 0) {
        mute_rank = value;
    } else if (strcmp(name, "blame") == 0) {
        blamed_rank = value;
    } else if (strcmp(name, "crash") == 0) {
        give(JOB_INPUT(EXITED, .instance = job->instances.items[value], .exit_code = 1,
                       .diagnosis = &ecc));
    } else if (strcmp(name, "say") == 0) {
        while (value-- > 0) {
            monitor_message(monitor, "worker-0", "saved a checkpoint");
        }
    } else if (strcmp(name, "die") == 0) {
        monitor_free(monitor);
        monitor = monitor_new(&config);
    } else if (strcmp(name, "finish") == 0) {
        ARRAY_EACH (instance, job->instances) {
            give(JOB_INPUT(EXITED, .instance = *instance, .exit_code = 0, .diagnosis = NULL));
            give(JOB_INPUT(GONE, .instance = *instance));
        }
    } else if (strcmp(name, "stall") == 0) {
        printf("stalled %s\n", config.options->address);
        fflush(stdout);
        getchar();
    } else if (strcmp(name, "serve") == 0) {
        serve();
    } else {
        abort();
    }
    settle();
}

int main(int argc, char **argv)
{
    static struct options options;
    static struct address address = {.host = "127.0.0.1"};
    static struct monitor_options serving;
    static struct report_frame frame = {.address = "", .run_dir = "", .started_ms = START_WALL_MS};
    static struct run_dir run_dir;
    static struct words flags;
    split_words(argc < 4 ? "" : argv[3], &flags);
    ARRAY_PUSH(flags, NULL);
    if (argc < 4 || !options_parse(&options, COMMAND_RUN, flags.items, NULL)) {
        fputs("usage: scene RUN_DIR RANKS FLAGS ACT...; RUN_DIR must exist\n", stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    serving.listener = address_listen(&address, &(char *){NULL});
    serving.address = address_text(&address);
    serving.per_rank_metrics = options.per_rank_metrics;
    run_dir.path = argv[1];
    job = job_new(&(struct job_config){.rules = &options.rules, .id = ""});
    job->wall_ms = START_WALL_MS - SECONDS(1);
    advance(SECONDS(1));
    frame.messages = json_array();
    config = (struct monitor_config){&serving, event_base_new(), job, &frame, &run_dir};
    monitor = monitor_new(&config);
    join(&options.topology, (int)strtol(argv[2], NULL, 10));
    for (int i = 4; i < argc; i++) {
        act(argv[i]);
    }
    monitor_free(monitor);
    return 0;
}
