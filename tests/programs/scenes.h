// For a program that holds several scenes, of which its first argument picks one.
#pragma once
#include <err.h>
#include <string.h>

#include "hip.h"

typedef struct {
    const char *name;
    void (*play)(void);
} scene_t;

// The arguments after the scene's name.
static char **scene_arguments;

#define SCENE(function) {#function, function}
#define PLAY_ONE_OF(...)                                              \
    int main(int argc, char **argv) {                                 \
        const scene_t scenes[] = {__VA_ARGS__, {NULL, NULL}}, *scene = scenes; \
        while (argc > 1 && scene->name && strcmp(scene->name, argv[1])) scene++; \
        if (argc < 2 || !scene->name) errx(2, "no such scene");       \
        scene_arguments = argv + 2;                                   \
        scene->play();                                                \
        pause_before_exit();                                          \
    }

static inline hipStream_t new_stream(unsigned flags) {
    hipStream_t stream;
    CHECK(hipStreamCreateWithFlags(&stream, flags));
    return stream;
}
