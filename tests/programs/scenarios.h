// For a program that holds several scenarios, of which its first argument picks one.
#pragma once
#include <err.h>
#include <string.h>

#include "hip.h"

typedef struct {
    const char *name;
    void (*run)(void);
} scenario_t;

// The arguments after the scenario's name.
static char **scenario_arguments;

#define SCENARIO(function) {#function, function}
#define SCENARIO_MAIN(...)                                                                  \
    int main(int argc, char **argv) {                                                       \
        const scenario_t scenarios[] = {__VA_ARGS__, {NULL, NULL}}, *scenario = scenarios;  \
        while (argc > 1 && scenario->name && strcmp(scenario->name, argv[1])) scenario++;   \
        if (argc < 2 || !scenario->name) errx(2, "no such scenario");                       \
        scenario_arguments = argv + 2;                                                      \
        scenario->run();                                                                    \
        pause_before_exit();                                                                \
    }

static inline hipStream_t new_stream(unsigned flags) {
    hipStream_t stream;
    CHECK(hipStreamCreateWithFlags(&stream, flags));
    return stream;
}
