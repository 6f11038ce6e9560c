/* A trainer that takes SIGTERM in the way that its argument names, saves, and exits 0. It exits 1
 * if it is not given its own handler back. */
#include <aimaster.h>

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

static volatile sig_atomic_t asked;

static void on_signal(int number)
{
    asked = number;
}

static void on_signal_with_info(int number, siginfo_t *info, void *context)
{
    asked = context && info->si_signo == number ? number : -1;
}

static bool set_handler(const char *way)
{
    if (strcmp(way, "sigaction") != 0) {
        sighandler_t (*set)(int, sighandler_t) = strcmp(way, "iso") == 0 ? __sysv_signal : signal;
        return set(SIGTERM, on_signal) == SIG_DFL && set(SIGTERM, on_signal) == on_signal;
    }
    struct sigaction action = {.sa_sigaction = on_signal_with_info, .sa_flags = SA_SIGINFO};
    struct sigaction now;
    return sigaction(SIGTERM, &action, NULL) == 0 && sigaction(SIGTERM, NULL, &now) == 0 &&
           now.sa_sigaction == on_signal_with_info;
}

/* Returns the signal's number. */
static int wait_for_signal(const char *way, const sigset_t *blocked)
{
    int number = 0;
    struct signalfd_siginfo info;
    if (strcmp(way, "sigwait") == 0) {
        sigwait(blocked, &number);
    } else if (strcmp(way, "sigwaitinfo") == 0) {
        number = sigwaitinfo(blocked, NULL);
    } else if (strcmp(way, "sigtimedwait") == 0) {
        number = sigtimedwait(blocked, NULL, &(struct timespec){.tv_sec = 3600});
    } else if (strcmp(way, "signalfd") == 0) {
        number = read(signalfd(-1, blocked, 0), &info, sizeof info) > 0 ? (int)info.ssi_signo : 0;
    } else {
        sigset_t none;
        sigemptyset(&none);
        sigsuspend(&none);
        number = asked;
    }
    return number;
}

int main(int argc, char **argv)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    if (argc != 2 || !set_handler(argv[1])) {
        return 1;
    }
    aimaster_step(1);
    if (wait_for_signal(argv[1], &blocked) != SIGTERM) {
        return 1;
    }
    puts("saved");
    return 0;
}
