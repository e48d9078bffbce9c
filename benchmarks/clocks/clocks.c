// CPU clocks for the GIL and for the loader's threads. The library is preloaded into an unmodified CPython.
//
// CPython signals one condition variable whenever a thread has taken the GIL, and another whenever it has dropped it.
// Standing in for pthread_cond_signal therefore shows both moments, on the thread itself.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MOMENT_NS 10000

// Written only under the GIL's own mutex.
int64_t gil_ns, gil_takes, loader_ns;

static pthread_cond_t *taken, *dropped;
static char wants_gil[1 << 22];  // by thread id, up to Linux's largest
static void (*dump_stack)(int);
static __thread struct {
    pthread_cond_t *signalled;
    int64_t taken_at, counted_until, reading, wall_at_reading;
    int id, is_loader;
} thread;

static int64_t read_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// The CPU clock takes a system call, and torch drops the GIL twice for each tensor that it frees. So within a moment
// of the last reading, too short for another thread to have had the core, the wall clock stands in.
static int64_t thread_ns(void) {
    int64_t passed = read_ns(CLOCK_MONOTONIC) - thread.wall_at_reading;
    if (passed < MOMENT_NS) return thread.reading + passed;
    thread.reading = read_ns(CLOCK_THREAD_CPUTIME_ID);
    thread.wall_at_reading = read_ns(CLOCK_MONOTONIC);
    return thread.reading;
}

// Plain dlsym can return a version from before glibc 2.3.2, whose condition variables are laid out differently.
static void *original_of(const char *name) {
    void *function = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
    return function ? function : dlsym(RTLD_NEXT, name);
}

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *end) {
    static int (*original)(pthread_cond_t *, pthread_mutex_t *, const struct timespec *);
    if (!original) original = original_of("pthread_cond_timedwait");
    if (condition == dropped) {
        if (!thread.id) thread.id = gettid();
        wants_gil[thread.id] = 1;
    }
    return original(condition, mutex, end);
}

int pthread_cond_signal(pthread_cond_t *condition) {
    static int (*original)(pthread_cond_t *);
    if (!original) original = original_of("pthread_cond_signal");
    thread.signalled = condition;
    if (condition == taken) {
        gil_takes++;
        wants_gil[thread.id] = 0;
        thread.taken_at = thread_ns();
    } else if (condition == dropped && thread.taken_at) {
        int64_t now = thread_ns();
        gil_ns += now - thread.taken_at;
        if (thread.is_loader) loader_ns += now - thread.counted_until;
        thread.taken_at = 0;
        thread.counted_until = now;
    }
    return original(condition);
}

// Called with the GIL held. Finds the two variables by dropping it and taking it again, and tells whether it did.
int find_gil(void *(*drop)(void), void (*take)(void *)) {
    thread.signalled = NULL;
    void *state = drop();
    dropped = thread.signalled;
    take(state);
    taken = thread.signalled;
    return dropped && taken != dropped;
}

void mark_loader_thread(void) { thread.is_loader = 1; }

static void dump_stack_of_holder(int number) {
    if (thread.taken_at) dump_stack(number);
}

// Lets SIGPROF reach its present handler only on a thread that holds the GIL.
void sample_only_holders(void) { dump_stack = signal(SIGPROF, dump_stack_of_holder); }

// The other threads of this process that are running, or would be if they had a core and the GIL.
int runnable_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = -1;
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], line[100] = "";
        snprintf(path, sizeof path, "%s/stat", task->d_name);
        int file = task->d_name[0] == '.' ? -1 : openat(dirfd(tasks), path, O_RDONLY);
        if (file < 0) continue;
        char *name_end = read(file, line, sizeof line - 1) > 0 ? strrchr(line, ')') : NULL;
        count += (name_end && name_end[2] == 'R') || wants_gil[atoi(task->d_name)];
        close(file);
    }
    closedir(tasks);
    return count;
}
