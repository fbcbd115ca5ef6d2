/* Tells the bridge of the garbage collector's pauses. A callback in Python would be traced by torch.compile. */
#include "_native.h"

#include <time.h>

/* Shorter pauses are too many to send, and explain no slow step. */
enum { MIN_NANOSECONDS = 200000 };

static uint64_t start;

/* One of `gc.callbacks`, whose `self` is the address of rocm_otel_note_collection. */
static PyObject *note_phase(PyObject *address, PyObject *arguments) {
    PyObject *phase, *information;
    struct timespec time;
    if (!PyArg_ParseTuple(arguments, "UO", &phase, &information)) return NULL;
    clock_gettime(CLOCK_MONOTONIC, &time);
    uint64_t now = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
    if (PyUnicode_CompareWithASCIIString(phase, "start") == 0) start = now;
    if (start && now - start >= MIN_NANOSECONDS) ((void (*)(uint64_t))PyLong_AsVoidPtr(address))(now - start);
    Py_RETURN_NONE;
}

PyObject *gc_callback(PyObject *module, PyObject *address) {
    static PyMethodDef definition = {"rocm_otel_note_collection", note_phase, METH_VARARGS, NULL};
    return PyCFunction_NewEx(&definition, address, NULL);
}
