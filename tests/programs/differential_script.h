// Reads a script of the differential test, and keeps what each of its lines returned.
// docs/contributing/testing.md describes the format.
#pragma once
#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ARGUMENTS = 12 };

// A line. Only one thread runs it.
typedef struct op {
    int line;
    const char *name, *keys[MAX_ARGUMENTS + 1], *values[MAX_ARGUMENTS];
    struct op *next, *body;
    void (*run)(struct op *);
    // Whether the other threads wait while it runs.
    bool alone;
    // How many statuses and other results it has had, how many were not 0, the first such, and a hash of all.
    long results, nonzero, first;
    uint64_t hash;
} op_t;

// The lines up to the next `}` or the end of the file.
static op_t *read_block(FILE *file) {
    static int line;
    op_t *first = NULL, **last = &first;
    size_t room;
    for (char *text = NULL, *word; getline(&text, &room, file) > 0; text = NULL) {
        line++;
        if (!(word = strtok(text, " \n")) || *word == '#') continue;
        if (*word == '}') break;
        op_t *op = *last = calloc(1, sizeof *op);
        last = &op->next;
        op->line = line, op->name = word;
        for (int count = 0; (word = strtok(NULL, " \n")) && *word != '{'; count++) {
            op->keys[count] = strsep(&word, "=");
            if (!(op->values[count] = word) || count == MAX_ARGUMENTS - 1) errx(2, "line %d: bad arguments", line);
        }
        if (word) op->body = read_block(file);
    }
    return first;
}

// An argument that is left out is empty, or 0.
static const char *text(const op_t *op, const char *key) {
    for (int i = 0; op->keys[i]; i++)
        if (!strcmp(op->keys[i], key)) return op->values[i];
    return "";
}
static long number(const op_t *op, const char *key) { return atol(text(op, key)); }
static bool is(const op_t *op, const char *key, const char *value) { return !strcmp(text(op, key), value); }

// Adds a result to the line's, and returns it.
static long note(op_t *op, long result) {
    op->results++;
    if (result && !op->nonzero++) op->first = result;
    op->hash = (op->hash + result + 1) * 0x100000001b3;
    return result;
}

static void print_results(const op_t *op) {
    for (; op; op = op->next) {
        printf("line %d, %s %s: %ld results", op->line, op->name, text(op, "how"), op->results);
        if (op->nonzero) printf(", %ld not 0, first %ld, hash %lx", op->nonzero, op->first, op->hash);
        puts("");
        print_results(op->body);
    }
}

// In a function that runs `op`: if its `how` names this function, calls that, notes the status and returns.
#define HOW(function, ...) \
    if (is(op, "how", #function)) return (void)note(op, function(__VA_ARGS__))
#define NO_OTHER_WAY errx(2, "line %d: %s can't be done by \"%s\" here", op->line, op->name, text(op, "how"))
