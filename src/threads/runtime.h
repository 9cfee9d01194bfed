/* What threads.pyx needs of OpenMP and the processor. On Windows, MSVC compiles this. */
#ifndef SOFTMAX_EXT_RUNTIME_H
#define SOFTMAX_EXT_RUNTIME_H

#include <stddef.h>

#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
#define RUNTIME_ADDRESS ((size_t)&omp_get_max_threads)
#else
#define HAS_OPENMP 0
#define RUNTIME_ADDRESS 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#define omp_get_wtime() 0.0
#endif

/* Not `omp atomic capture`, which MSVC lacks. */
static int count_off(int *counter) {
    int value;
#ifdef _OPENMP
#pragma omp critical(softmax_ext_turns)
#endif
    value = (*counter)++;
    return value;
}

#if defined(__SSE__) || defined(_M_X64)
#include <xmmintrin.h>
#define get_flush_mode() _MM_GET_FLUSH_ZERO_MODE()
#define set_flush_mode(mode) _MM_SET_FLUSH_ZERO_MODE(mode)
#else
#define _MM_FLUSH_ZERO_ON 0
#define get_flush_mode() 0
#define set_flush_mode(mode) (void)(mode)
#endif

/* Each copy of LLVM's OpenMP leaves a record as it starts, and aborts the process if it finds
 * another's, though many wheels bring their own copy. Its check is meant for code that might call
 * one copy from within another, which our tasks never do. So ours starts unseen: it finds no record
 * and leaves none. KMP_DUPLICATE_LIB_OK would have to stay set for the copies that start later,
 * and would pass to every subprocess. */
#if defined(KMP_VERSION_MAJOR) && !defined(_WIN32)
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The name, and the three places, are those of __kmp_register_library_startup. */
static void remove_record(void) {
    char path[64];
#ifdef __APPLE__
    snprintf(path, sizeof path, "/tmp/__KMP_REGISTERED_LIB_%d", (int)getpid());
#else
    snprintf(path, sizeof path, "/tmp/__KMP_REGISTERED_LIB_%d_%d", (int)getpid(), (int)getuid());
#endif
    const char *name = path + sizeof "/tmp";
    shm_unlink(name - 1); /* with its slash */
    unlink(path);
    if (getenv(name)) unsetenv(name);
}

static void hide_runtime(void) {
    remove_record();
    /* Older copies start again inside fork(), whose handlers run in the order of registration. */
    pthread_atfork(NULL, NULL, remove_record);
}
#else
static void hide_runtime(void) {}
#endif

/* Returns the number of processors. */
static int start_openmp(void) {
    hide_runtime();
    int n_processors = omp_get_num_procs();
    hide_runtime();
    return n_processors;
}

#endif
