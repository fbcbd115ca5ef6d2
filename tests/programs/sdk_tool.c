// Another tool of rocprofiler-sdk's, which says that it was called and declines.
#include <stdio.h>

void *rocprofiler_configure(void) {
    fputs("the other tool is configured\n", stderr);
    return NULL;
}
