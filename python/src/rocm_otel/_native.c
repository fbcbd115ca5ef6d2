/* The part of _current.py that runs for every span, in C, which costs a fraction as much. It is optional.
 * Spans of the usual shape are read here, and all others are handed to _current.py's `record_of`. */
#include "_native.h"

enum { RECORD_SIZE = 48, SPAN_ID_AT = 16, VALID_AT = 24, FLAGS_AT = 25 };
enum { TRACE_ID, SPAN_ID, IS_REMOTE, FLAGS, STATE, IS_VALID, CONTEXT_FIELDS };
enum { ENTER, LEAVE, GET_CURRENT, KEY, RECORD_OF, PLAIN_CLASSES, NO_STATE, SETTINGS };

static PyObject *settings[SETTINGS], *context_name, *sixty_four;
/* How much of a record the bridge has. */
static size_t record_size;
static void *(*thread_record)(void);
static int (*end_context)(const uint8_t *, const uint8_t *);

static void put_big_endian(uint8_t *to, PyObject *number) {
    unsigned long long bits = PyLong_AsUnsignedLongLongMask(number);
    for (int i = 0; i < 8; i++) to[i] = (uint8_t)(bits >> (56 - 8 * i));
}

int read_plain_context(PyObject *context, uint8_t *ids, uint8_t *flags) {
    if (!PyTuple_Check(context) || PyTuple_Size(context) != CONTEXT_FIELDS) return 0;
    PyObject *trace_id = PyTuple_GetItem(context, TRACE_ID), *span_id = PyTuple_GetItem(context, SPAN_ID);
    PyObject *state = PyTuple_GetItem(context, STATE);
    if (PyTuple_GetItem(context, IS_VALID) != Py_True || !PyLong_CheckExact(trace_id) || !PyLong_CheckExact(span_id) ||
        (state != settings[NO_STATE] && PyObject_Size(state) != 0))
        return 0;
    long bits = PyLong_AsLong(PyTuple_GetItem(context, FLAGS));
    PyObject *high = bits >= 0 && bits <= UINT8_MAX ? PyNumber_Rshift(trace_id, sixty_four) : NULL;
    if (!high) return 0;
    put_big_endian(ids, high);
    Py_DECREF(high);
    put_big_endian(ids + 8, trace_id);
    put_big_endian(ids + SPAN_ID_AT, span_id);
    *flags = (uint8_t)bits;
    return 1;
}

/* Fills a zeroed record. Returns -1 for an exception that the caller must raise, such as KeyboardInterrupt. */
static int read_span(PyObject *span, uint8_t *record) {
    if (PySet_Contains(settings[PLAIN_CLASSES], (PyObject *)Py_TYPE(span)) == 1) {
        PyObject *context = PyObject_GetAttr(span, context_name);
        record[VALID_AT] = context && read_plain_context(context, record, record + FLAGS_AT);
        Py_XDECREF(context);
        if (record[VALID_AT]) return 0;
    }
    PyErr_Clear();
    PyObject *bytes = PyObject_CallFunctionObjArgs(settings[RECORD_OF], span, NULL);
    if (!bytes) return -1;
    if (PyBytes_Check(bytes) && (size_t)PyBytes_Size(bytes) == record_size)
        memcpy(record, PyBytes_AsString(bytes), record_size);
    Py_DECREF(bytes);
    return 0;
}

static int publish(PyObject *context) {
    uint8_t record[RECORD_SIZE] = {0};
    PyObject *span = PyDict_Check(context) ? PyDict_GetItem(context, settings[KEY]) : NULL;
    Py_XINCREF(span);
    int status = span ? read_span(span, record) : 0;
    Py_XDECREF(span);
    void *own = thread_record();
    if (own) memcpy(own, record, record_size);
    return status;
}

static int is_configured(void) {
    if (!thread_record) PyErr_SetString(PyExc_RuntimeError, "rocm_otel.instrument() has not been called");
    return thread_record != NULL;
}

static PyObject *refresh(PyObject *module, PyObject *unused) {
    PyObject *context = is_configured() ? PyObject_CallObject(settings[GET_CURRENT], NULL) : NULL;
    if (!context) return NULL;
    int status = publish(context);
    Py_DECREF(context);
    if (status < 0) return NULL;
    Py_RETURN_NONE;
}

static PyObject *attach(PyObject *module, PyObject *context) {
    PyObject *token = is_configured() ? PyObject_CallFunctionObjArgs(settings[ENTER], context, NULL) : NULL;
    if (token && publish(context) < 0) Py_CLEAR(token);
    return token;
}

static PyObject *detach(PyObject *module, PyObject *token) {
    PyObject *result = is_configured() ? PyObject_CallFunctionObjArgs(settings[LEAVE], token, NULL) : NULL;
    if (!result) return NULL;
    Py_DECREF(result);
    return refresh(module, NULL);
}

static PyObject *report_end(PyObject *module, PyObject *span) {
    uint8_t record[RECORD_SIZE] = {0};
    if (!is_configured() || read_span(span, record) < 0) return NULL;
    end_context(record, record + SPAN_ID_AT);
    Py_RETURN_NONE;
}

static PyObject *configure(PyObject *module, PyObject *arguments) {
    PyObject *values[SETTINGS];
    unsigned long long record_address, end_address, size;
    if (!PyArg_ParseTuple(arguments, "OOOOOOOKKK", &values[ENTER], &values[LEAVE], &values[GET_CURRENT], &values[KEY],
                          &values[RECORD_OF], &values[PLAIN_CLASSES], &values[NO_STATE], &record_address, &end_address,
                          &size))
        return NULL;
    /* An old value is never released, since another thread may be in the middle of calling it. */
    for (int i = 0; i < SETTINGS; i++) {
        Py_INCREF(values[i]);
        settings[i] = values[i];
    }
    record_size = size < RECORD_SIZE ? size : RECORD_SIZE;
    end_context = (int (*)(const uint8_t *, const uint8_t *))(uintptr_t)end_address;
    thread_record = (void *(*)(void))(uintptr_t)record_address;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"attach", attach, METH_O, NULL},
    {"begin_batch", begin_batch, METH_VARARGS, NULL},
    {"begin_step", begin_step, METH_VARARGS, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {"detach", detach, METH_O, NULL},
    {"end_step", end_step, METH_O, NULL},
    {"gc_callback", gc_callback, METH_O, NULL},
    {"refresh", refresh, METH_NOARGS, NULL},
    {"report_end", report_end, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    context_name = PyUnicode_InternFromString("_context");
    sixty_four = PyLong_FromLong(64);
    return context_name && sixty_four ? PyModule_Create(&definition) : NULL;
}
