#include <criterion/criterion.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/text.h"
#include "wire/channel.h"
#include "wire/message.h"

Test(address, as_users_write_it)
{
    static const char *const cases[][2] = {
        {"node-a:7070", "node-a:7070"}, {" TCP://10.0.0.1:1\r", "10.0.0.1:1"},
        {":7070", "0.0.0.0:7070"},      {"*:0", "0.0.0.0:0"},
        {"[::1]:7070", "[::1]:7070"},
    };
    struct address address;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert(address_parse(cases[i][0], &address), "%s", cases[i][0]);
        char *text = address_text(&address);
        cr_expect_str_eq(text, cases[i][1]);
        free(text);
    }
    static const char *const bad[] = {"",     "7070", "a:",    "a:65536",
                                      "a:-1", "a:1x", "::1:7", "a;b:1"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        cr_expect_not(address_parse(bad[i], &address), "%s", bad[i]);
    }
}

Test(message, a_role_cannot_name_a_path)
{
    Wire__ExternalRank rank = WIRE__EXTERNAL_RANK__INIT;
    rank.role = "worker";
    Wire__Event event = WIRE__EVENT__INIT;
    event.kind = WIRE__EVENT__KIND__EXTERNAL_RANK;
    event.external_rank = &rank;
    cr_assert(event_is_valid(&event));
    rank.role = "../worker";
    cr_assert_not(event_is_valid(&event));
}

Test(message, a_bad_end_needs_a_diagnosis_within_range)
{
    Wire__Diagnosis diagnosis = WIRE__DIAGNOSIS__INIT;
    Wire__Event event = WIRE__EVENT__INIT;
    event.kind = WIRE__EVENT__KIND__EXITED;
    event.exit_code = 1;
    cr_assert_not(event_is_valid(&event));
    event.diagnosis = &diagnosis;
    cr_assert(event_is_valid(&event));
    diagnosis.verdict = 3;
    cr_assert_not(event_is_valid(&event));
}

Test(message, a_stop_sends_only_a_signal_that_ends)
{
    Wire__Order stop = WIRE__ORDER__INIT;
    Wire__Orders orders = WIRE__ORDERS__INIT;
    orders.orders = (Wire__Order *[]){&stop};
    orders.n_orders = 1;
    stop.signal = SIGTERM;
    cr_assert(message_is_valid(WIRE_MESSAGE(ORDERS, orders, &orders)));
    stop.signal = 1000;
    cr_assert_not(message_is_valid(WIRE_MESSAGE(ORDERS, orders, &orders)));
}

Test(text, only_valid_printable_text_is_kept)
{
    static const char bytes[] =
        "\xff\x1b[31mred\x1b[0m\0\a \xf4\x90\x80\x80\xc3\xa9\xed\xa0\x80\r\n\xe4\xb8";
    char *text = text_clean(bytes, sizeof bytes - 1);
    cr_assert_str_eq(text, "red \xc3\xa9\n");
    free(text);
}

Test(message, an_order_assigns_a_rank_of_its_topology_to_a_plain_name)
{
    struct topology topology = {.nodes = 1, .roles = {&(struct topology_role){"worker", 2}, 1}};
    struct wire_topology storage;
    Wire__Order start = WIRE__ORDER__INIT;
    Wire__Orders orders = WIRE__ORDERS__INIT;
    orders.orders = (Wire__Order *[]){&start};
    orders.n_orders = 1;
    orders.topology = topology_to_wire(&topology, &storage);
    start.instance = "worker-1";
    start.rank = 1;
    cr_assert(message_is_valid(WIRE_MESSAGE(ORDERS, orders, &orders)));
    start.rank = 2;
    cr_assert_not(message_is_valid(WIRE_MESSAGE(ORDERS, orders, &orders)));
    start.rank = 1;
    start.instance = "worker-1/../x";
    cr_assert_not(message_is_valid(WIRE_MESSAGE(ORDERS, orders, &orders)));
}
