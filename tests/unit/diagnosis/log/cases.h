/* The labelled logs, and short ways to diagnose a string. */
#pragma once

#include <criterion/criterion.h>
#include <jansson.h>

#include "diagnosis/diagnosis.h"

/* The objects of a .jsonl file in this directory, as an array. */
json_t *cases_load(const char *name);

const char *case_text(const json_t *item, const char *key);
struct death case_death(const json_t *item);

struct diagnosis diagnose_death(struct death death, const char *output);
struct diagnosis diagnose_text(int exit_code, const char *output);

/* "fatal user_code root". Valid until the next call. */
const char *outcome(struct diagnosis diagnosis);

#define EXPECT_OUTCOME(exit_code, output, expected)                                                \
    do {                                                                                           \
        const char *got = outcome(diagnose_text(exit_code, output));                               \
        cr_expect_str_eq(got, expected, "got \"%s\", not \"%s\"", got, expected);                  \
    } while (0)

#define STEPS "step 1 loss 2.5\nstep 2 loss 2.4\nstep 3 loss 2.3\nstep 4 loss 2.2\n"

/* A traceback that reached the top of the script, and one that a function caught. */
#define UNCAUGHT(error)                                                                            \
    "Traceback (most recent call last):\n"                                                         \
    "  File \"/srv/job/fit.py\", line 9, in <module>\n"                                            \
    "    run()\n"                                                                                  \
    "  File \"/srv/job/loop.py\", line 31, in run\n"                                               \
    "    work(timeout=timeout)  # Connection reset by peer\n" error "\n"
#define CAUGHT(error)                                                                              \
    "Traceback (most recent call last):\n"                                                         \
    "  File \"/srv/job/upload.py\", line 12, in send\n"                                            \
    "    post(blob)\n" error "\n"
#define RAISED(error)                                                                              \
    "Traceback (most recent call last):\n"                                                         \
    "  File \"/srv/job/fit.py\", line 9, in <module>\n"                                            \
    "    raise failure\n" error "\n"

#define PEER_LOST "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [::1]:9"
#define STORE_NOISE                                                                                \
    "[rank1]:[W314 02:11:10.558 TCPStore.cpp:106] [c10d] sendBytes failed on SocketImpl(fd=41): "  \
    "Broken pipe\n"                                                                                \
    "Exception raised from sendBytes at Utils.hpp:653 (most recent call first):\n"                 \
    "frame #0: c10::Error::Error(c10::SourceLocation) + 0x96 (0x7f31a2c00000 in libc10.so)\n"
