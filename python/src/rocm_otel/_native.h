/* What the parts of the C extension share. */
#define Py_LIMITED_API 0x03090000
#include <Python.h>
#include <stdint.h>
#include <string.h>

#pragma GCC visibility push(hidden)

/* Reads the 24 bytes of the ids and the flags of a valid SpanContext that has no trace state. Otherwise it returns
 * 0, and may leave an exception set. */
int read_plain_context(PyObject *context, uint8_t *ids, uint8_t *flags);

PyObject *begin_step(PyObject *module, PyObject *arguments);
PyObject *begin_batch(PyObject *module, PyObject *arguments);
PyObject *gc_callback(PyObject *module, PyObject *address);
PyObject *end_step(PyObject *module, PyObject *function);

#pragma GCC visibility pop
