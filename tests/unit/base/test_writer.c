#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/writer.h"

#define LAST "KeyError: 'label'\n"

/* A FIFO that nobody reads stands for a file server that does not answer. */
Test(writer, a_stuck_disk_gets_the_end_of_a_log_and_a_mark, .timeout = 120)
{
    char directory[] = "/tmp/aimaster-writer-XXXXXX";
    char *path = alloc_printf("%s/worker-0.0.log", mkdtemp(directory));
    cr_assert_eq(mkfifo(path, 0600), 0);
    int reader = open(path, O_RDWR);
    struct writer *writer = writer_new();
    struct sink *log = sink_of_log(writer, path);
    static char bytes[4 * 1024 * 1024];
    memset(bytes, 'x', 1024);
    bool whole = true;
    for (int i = 0; i < 8192; i++) {
        whole &= sink_put(log, bytes, 1024, false);
    }
    sink_put(log, LAST, strlen(LAST), false);
    sink_close(log);
    cr_expect_not(whole);

    for (size_t size = 0; size == 0 || !strstr(bytes, LAST);) {
        ssize_t got = read(reader, bytes + size, sizeof bytes - 1 - size);
        cr_assert_gt(got, 0);
        size += (size_t)got;
    }
    cr_expect(strstr(bytes, "bytes are left out here, because the disk did not answer\n"));
    writer_finish(writer);
    close(reader);
    unlink(path);
    rmdir(directory);
    free(path);
}
