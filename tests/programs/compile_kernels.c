// compile_kernels SOURCE OUTPUT: compiles HIP source to a code object for the virtual GPU, with hipRTC.
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

int hiprtcCreateProgram(void **program, const char *source, const char *name, int header_count,
                        const char **headers, const char **header_names);
int hiprtcCompileProgram(void *program, int option_count, const char **options);
int hiprtcGetProgramLogSize(void *program, size_t *size);
int hiprtcGetProgramLog(void *program, char *log);
int hiprtcGetCodeSize(void *program, size_t *size);
int hiprtcGetCode(void *program, char *code);

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: compile_kernels SOURCE OUTPUT");
    char *source = NULL;
    size_t size = 0;
    FILE *input = fopen(argv[1], "r");
    if (!input || getdelim(&source, &size, '\0', input) < 0) err(1, "%s", argv[1]);

    void *program;
    const char *options[] = {"--gpu-architecture=gfx90a", "-std=c++17"};
    if (hiprtcCreateProgram(&program, source, "kernels.hip", 0, NULL, NULL)) errx(1, "hipRTC did not start");
    if (hiprtcCompileProgram(program, 2, options)) {
        char *log = hiprtcGetProgramLogSize(program, &size) ? NULL : calloc(size + 1, 1);
        errx(1, "%s", log && !hiprtcGetProgramLog(program, log) ? log : "hipRTC failed without a log");
    }

    char *code = hiprtcGetCodeSize(program, &size) ? NULL : malloc(size);
    if (!code || hiprtcGetCode(program, code)) errx(1, "hipRTC gave no code");
    FILE *output = fopen(argv[2], "w");
    if (!output || fwrite(code, size, 1, output) != 1 || fclose(output)) err(1, "%s", argv[2]);
}
