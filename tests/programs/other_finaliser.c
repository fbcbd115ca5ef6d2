// To preload: another of ROCr's tools, whose finalisers call HIP and hold a lock that its exit handler takes too.
#include <pthread.h>
#include <stdbool.h>

#include "hip.h"

static pthread_mutex_t registration = PTHREAD_MUTEX_INITIALIZER;
static bool loaded;

const uint32_t HSA_AMD_TOOL_PRIORITY = 50;

static void finalise(void) {
    int device;
    pthread_mutex_lock(&registration);
    hipGetDevice(&device);
    dlclose(dlopen("libresolv.so.2", RTLD_NOW));
    pthread_mutex_unlock(&registration);
}

bool OnLoad(void *tables) { return loaded = !atexit(finalise); }

__attribute__((destructor)) static void say(void) {
    if (loaded) puts("finalised");
}
