// Preloaded, this makes a program's monotonic clocks and its waits run $CLOCK_RATE times as fast.
// The calendar stays right, as servers check it. libfaketime cannot do this for a daemon, since it
// misses pthread_cond_clockwait.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long rate = 1;
static int (*real_clockwait)(pthread_cond_t*, pthread_mutex_t*, clockid_t, const struct timespec*);

__attribute__((constructor)) static void start(void) {
  rate = atoll(getenv("CLOCK_RATE"));
  real_clockwait = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
}

static struct timespec scaled(struct timespec time, long long times, long long over) {
  const __int128 nanoseconds = ((__int128)time.tv_sec * 1000000000 + time.tv_nsec) * times / over;
  return (struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000};
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  const int result = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_MONOTONIC || clock == CLOCK_BOOTTIME) *time = scaled(*time, rate, 1);
  return result;
}

int nanosleep(const struct timespec* wanted, struct timespec* left) {
  const struct timespec real = scaled(*wanted, 1, rate);
  const int result = syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &real, left);
  if (result != 0 && left != NULL) *left = scaled(*left, rate, 1);
  return result;
}

int pthread_cond_clockwait(pthread_cond_t* signal, pthread_mutex_t* mutex, clockid_t clock,
                           const struct timespec* deadline) {
  const struct timespec real = clock == CLOCK_MONOTONIC ? scaled(*deadline, 1, rate) : *deadline;
  return real_clockwait(signal, mutex, clock, &real);
}
