#include "cli/scheduler/hostlist.h"

#include <criterion/criterion.h>
#include <stdio.h>

TestSuite(hostlist, .timeout = 120);

static void expect_hosts(const char *list, const char *expected)
{
    char hosts[256] = "";
    char *host;
    for (int place = 0; place < 20 && (host = hostlist_at(list, place)); place++) {
        size_t used = strlen(hosts);
        snprintf(hosts + used, sizeof hosts - used, "%s%s", place ? " " : "", host);
        free(host);
    }
    cr_expect_str_eq(hosts, expected, "%s gave \"%s\"", list, hosts);
}

Test(hostlist, expands_as_scontrol_does)
{
    expect_hosts("node1", "node1");
    expect_hosts("node[01-04,07],gpu-a", "node01 node02 node03 node04 node07 gpu-a");
    expect_hosts("b,a-[9-11],c.example.org", "b a-9 a-10 a-11 c.example.org");
    expect_hosts("n[098-101]", "n098 n099 n100 n101");
    expect_hosts("r[1-2]n[08-09,3]", "r1n08 r1n09 r1n3 r2n08 r2n09 r2n3");
    expect_hosts("n[1-2]-ib", "n1-ib n2-ib");
    expect_hosts("[7-8]", "7 8");
}

Test(hostlist, ends_where_it_is_malformed)
{
    static const char *const lists[] = {
        "",
        ",",
        "n[",
        "n[1",
        "n[1-",
        "n[]",
        "n]",
        "n[2-1]",
        "n[a]",
        "n[1,]",
        "n[-1]",
        "n[[1]]",
        "n[1-99999999999999999999]",
        "n[0-99999][0-99999]",
    };
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
        expect_hosts(lists[i], "");
    }
    expect_hosts("a,n[", "a");
    cr_expect_null(hostlist_at("a", -1));
}

Test(hostlist, finds_the_last_of_a_billion)
{
    char *host = hostlist_at("n[1-1000000000]", 999999999);
    cr_expect_str_eq(host, "n1000000000");
    free(host);
}
