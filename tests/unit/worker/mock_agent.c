#include "mock_agent.h"

#include <aimaster.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static int listener = -1;
static bool got_stderr;

void mock_start(void)
{
    /* Binding to no name lets the kernel choose an abstract one. */
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    socklen_t size = sizeof name;
    listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
    REQUIRE(bind(listener, (struct sockaddr *)&name, sizeof name.sun_family) == 0);
    REQUIRE(listen(listener, 64) == 0);
    REQUIRE(getsockname(listener, (struct sockaddr *)&name, &size) == 0);
    setenv("AIMASTER_AGENT", name.sun_path + 1, 1);
    setenv("AIMASTER_ADDR", "127.0.0.1:1", 1);
}

static int receive_memfd(int connection)
{
    int fds[2] = {-1, -1};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)];
    char byte;
    struct msghdr message = {
        .msg_iov = &(struct iovec){&byte, 1},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    REQUIRE(recvmsg(connection, &message, 0) == 1);
    REQUIRE(message.msg_controllen > 0);
    const struct cmsghdr *header = (const struct cmsghdr *)control;
    memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    got_stderr = fds[1] >= 0;
    if (got_stderr) {
        close(fds[1]);
    }
    return fds[0];
}

struct page *mock_accept(void)
{
    int connection = accept(listener, NULL, NULL);
    if (connection < 0) {
        return NULL;
    }
    int memfd = receive_memfd(connection);
    struct stat file;
    REQUIRE(fstat(memfd, &file) == 0);
    REQUIRE(file.st_size == sizeof(struct page));
    REQUIRE(fcntl(memfd, F_GET_SEALS) == (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL));
    struct page *page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    REQUIRE(page != MAP_FAILED);
    close(memfd);
    close(connection);
    page->lease_ms = UINT64_MAX;
    return page;
}

bool mock_got_stderr(void)
{
    return got_stderr;
}

struct page *mock_attach(void)
{
    mock_start();
    REQUIRE(aimaster_init(NULL) == 0);
    struct page *page = mock_accept();
    REQUIRE(page);
    return page;
}
