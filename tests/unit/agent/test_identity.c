#include <criterion/criterion.h>

#include "agent/ranks/identity.h"

#define VARIABLES(...)                                                                             \
    (&(struct environment){(char *[]){__VA_ARGS__}, COUNT_OF(((char *[]){__VA_ARGS__}))})
#define NONE (&(struct environment){0})
#define OURS "RANK=0", "WORLD_SIZE=1", "TORCHELASTIC_RUN_ID=aimaster-1"
#define CLUSTER "\"cluster\": {\"ps\": [\"a\"], \"worker\": [\"b\", \"c\"], \"chief\": [\"d\"]}"

static struct page page = {.rank = -1, .world_size = -1};

static void expect_rank(const struct environment *variables, const struct environment *inherited,
                        int rank, int world_size)
{
    struct identity identity = identity_read(&page, variables, inherited);
    cr_expect_eq(identity.rank, rank);
    cr_expect_eq(identity.world_size, world_size);
}

Test(identity, each_launcher_names_its_ranks)
{
    expect_rank(VARIABLES("RANK=2", "WORLD_SIZE=4"), NONE, 2, 4);
    expect_rank(VARIABLES("OMPI_COMM_WORLD_RANK=2", "OMPI_COMM_WORLD_SIZE=4"), NONE, 2, 4);
    expect_rank(VARIABLES("PMI_RANK=2", "PMI_SIZE=4"), NONE, 2, 4);
    expect_rank(VARIABLES("PADDLE_TRAINER_ID=2", "PADDLE_TRAINERS_NUM=4"), NONE, 2, 4);
    expect_rank(VARIABLES("SLURM_PROCID=2", "SLURM_STEP_NUM_TASKS=4"), NONE, 2, 4);
    expect_rank(VARIABLES("RANK= 2\r", "WORLD_SIZE=4 "), NONE, 2, 4);
}

Test(identity, a_batch_script_is_no_rank_of_its_allocation)
{
    expect_rank(VARIABLES("SLURM_PROCID=0", "SLURM_NTASKS=8"), NONE, -1, -1);
}

Test(identity, a_launcher_inside_an_instance_outranks_our_variables)
{
    expect_rank(VARIABLES(OURS, "OMPI_COMM_WORLD_RANK=3", "OMPI_COMM_WORLD_SIZE=4"),
                VARIABLES(OURS), 3, 4);
    expect_rank(VARIABLES("RANK=3", "WORLD_SIZE=4", "TORCHELASTIC_RUN_ID=none"), VARIABLES(OURS), 3,
                4);
}

Test(identity, one_outside_it_does_not)
{
    expect_rank(VARIABLES(OURS, "PMI_RANK=7"), VARIABLES(OURS, "PMI_RANK=7"), -1, 1);
}

Test(identity, what_the_program_says_outranks_all)
{
    page.rank = 5;
    page.world_size = 6;
    expect_rank(VARIABLES("RANK=2", "WORLD_SIZE=4"), NONE, 5, 6);
}

Test(identity, nonsense_names_no_rank)
{
    expect_rank(VARIABLES("RANK=two", "WORLD_SIZE=-4"), NONE, -1, -1);
    expect_rank(VARIABLES("RANK=99999999999999999999"), NONE, -1, -1);
    expect_rank(VARIABLES("TF_CONFIG={"), NONE, -1, -1);
    expect_rank(VARIABLES("TF_CONFIG={\"task\": {\"type\": \"../x\", \"index\": 0}}"), NONE, -1,
                -1);
}

Test(identity, tf_config_gives_the_role_and_how_many_train)
{
    char config[] = "TF_CONFIG={" CLUSTER ", \"task\": {\"type\": \"Worker\", \"index\": 1}}";
    struct identity identity = identity_read(&page, VARIABLES(config), NONE);
    cr_assert_str_eq(identity.role, "worker");
    cr_assert_eq(identity.index, 1);
    cr_assert_eq(identity.rank, 2);
    cr_assert_eq(identity.trainers, 3);
}

Test(identity, variables_that_never_end_stay_inside_the_page)
{
    memset(page.environment, 'x', sizeof page.environment);
    struct environment variables = identity_variables(&page);
    cr_assert_eq(variables.count, 1);
    cr_assert_eq(strlen(variables.items[0]), sizeof page.environment);
    environment_free(&variables);
}
