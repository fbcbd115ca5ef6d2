// To preload: makes each of the library's walks of the loader's list take 20 ms, with the list's lock held.
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

typedef int (*visitor_t)(struct dl_phdr_info *, size_t, void *);

static int linger(struct dl_phdr_info *object, size_t size, void *unused) { return usleep(20000), 1; }

int dl_iterate_phdr(visitor_t visit, void *state) {
    static int (*real)(visitor_t, void *);
    Dl_info caller;
    if (!real) real = dlsym(RTLD_NEXT, "dl_iterate_phdr");
    if (gettid() != getpid() && dladdr(visit, &caller) && strstr(caller.dli_fname, "librocm_otel")) real(linger, NULL);
    return real(visit, state);
}
