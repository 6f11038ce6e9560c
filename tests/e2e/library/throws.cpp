// A C++ host that steps, throws, and cancels a thread, which unwinds too.
#include <aimaster.h>

#include <cstdio>
#include <pthread.h>
#include <stdexcept>
#include <unistd.h>

static void *attach_and_cancel(void *)
{
    struct Note {
        ~Note()
        {
            std::puts("unwound");
        }
    } note;
    // The cancellation is pending all through the attach, which must not act on it.
    pthread_cancel(pthread_self());
    aimaster_heartbeat();
    for (;;) {
        pause();
    }
}

int main()
{
    pthread_t thread;
    pthread_create(&thread, nullptr, attach_and_cancel, nullptr);
    pthread_join(thread, nullptr);
    try {
        aimaster_step(3);
        throw std::runtime_error("caught");
    } catch (const std::exception &error) {
        std::puts(error.what());
    }
}
