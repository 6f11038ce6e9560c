#pragma once

#include <pthread.h>

/* Starts a thread with all signals blocked. Aborts if it cannot. */
pthread_t thread_start(void *(*run)(void *data), void *data);
