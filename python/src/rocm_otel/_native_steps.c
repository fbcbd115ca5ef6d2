/* The part of _steps.py that runs for every request of every step, in C. Requests of the usual shapes are read
 * here, and all others are handed to _steps.py's `_pack`. */
#include "_native.h"
#include <math.h>

/* `rocm_otel_request` and `rocm_otel_step`. */
typedef struct {
    uint8_t ids[24], flags;
    const char *phase;
    double weight;
    uint64_t randomness;
    uint8_t has_randomness;
    uint64_t arrival;
    uint32_t preemptions;
    uint8_t is_root;
} Request;
typedef struct {
    size_t size;
    const char *name;
    uint64_t number;
    const Request *requests;
    size_t request_count, request_size;
    uint64_t prefill_tokens, decode_tokens;
} Step;

enum { CONTEXT, PHASE, WEIGHT, TRACESTATE, ARRIVAL, PREEMPTIONS, FIELDS };
enum { PREFILL, DECODE, OTHER, KINDS };

/* The phases of one step. `texts` keeps each alive in UTF-8, and the rest describes the latest request's. */
typedef struct {
    PyObject *encode, *texts, *object;
    const char *text;
    int kind;
} Phases;

static int read_hex(const char *digits, uint8_t *bytes, int count) {
    /* Each digit's value, with one more bit set. */
    static const uint8_t values[256] = {
        ['0'] = 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, ['a'] = 26, 27, 28, 29, 30, 31,
    };
    uint8_t all = 16;
    for (int i = 0; i < count; i++) {
        uint8_t high = values[(uint8_t)digits[2 * i]], low = values[(uint8_t)digits[2 * i + 1]];
        all &= high & low;
        bytes[i] = (uint8_t)(high << 4 | (low & 15));
    }
    return all;
}

/* Reads a well-formed `traceparent` of version 00. */
static int read_header(PyObject *header, Request *request) {
    static const uint8_t zeros[16];
    PyObject *bytes = PyUnicode_AsUTF8String(header);
    const char *text = bytes && PyBytes_Size(bytes) == 55 ? PyBytes_AsString(bytes) : NULL;
    uint8_t *ids = request->ids;
    int is_valid = text && !memcmp(text, "00-", 3) && text[35] == '-' && text[52] == '-' &&
                   read_hex(text + 3, ids, 16) && read_hex(text + 36, ids + 16, 8) &&
                   read_hex(text + 53, &request->flags, 1) && memcmp(ids, zeros, 16) && memcmp(ids + 16, zeros, 8);
    Py_XDECREF(bytes);
    return is_valid;
}

static int read_context(PyObject *context, Request *request) {
    static PyObject *getter;
    if (PyUnicode_CheckExact(context)) return read_header(context, request);
    if (PyTuple_Check(context)) return read_plain_context(context, request->ids, &request->flags);
    if (!getter && !(getter = PyUnicode_InternFromString("get_span_context"))) return 0;
    PyObject *its = PyObject_CallMethodObjArgs(context, getter, NULL);
    int is_read = its && read_plain_context(its, request->ids, &request->flags);
    Py_XDECREF(its);
    return is_read;
}

static int read_count(PyObject *number, uint64_t most, uint64_t *count) {
    *count = number == Py_None ? 0 : PyLong_AsUnsignedLongLong(number);
    return *count <= most && *count != UINT64_MAX;
}

static int read_packed(PyObject *packed, Request *request) {
    if (!PyBytes_CheckExact(packed) || PyBytes_Size(packed) != sizeof *request) return 0;
    memcpy(request, PyBytes_AsString(packed), sizeof *request);
    return 1;
}

/* Fills in all but the phase and the weight. Returns whether the request has a context, or -1 for an exception. */
static int read_request(PyObject *item, PyObject *const *fields, PyObject *pack, Request *request) {
    uint64_t preemptions;
    if (fields[CONTEXT] == Py_None) return 0;
    if (read_packed(fields[CONTEXT], request)) return 1;
    if (fields[TRACESTATE] == Py_None && read_context(fields[CONTEXT], request) &&
        read_count(fields[ARRIVAL], UINT64_MAX, &request->arrival) &&
        read_count(fields[PREEMPTIONS], UINT32_MAX, &preemptions)) {
        request->preemptions = (uint32_t)preemptions;
        return 1;
    }
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return -1;
    PyErr_Clear();
    PyObject *packed = PyObject_CallFunctionObjArgs(pack, item, NULL);
    int status = packed ? read_packed(packed, request) : -1;
    Py_XDECREF(packed);
    return status;
}

/* Makes `phase` the latest. Returns -1 for an exception. */
static int read_phase(PyObject *phase, Phases *phases) {
    if (phase == phases->object) return 0;
    PyObject *text = PyDict_GetItem(phases->texts, phase);
    if (!text && phase != Py_None) {
        text = PyObject_CallFunctionObjArgs(phases->encode, phase, NULL);
        int status = text ? PyDict_SetItem(phases->texts, phase, text) : -1;
        Py_XDECREF(text);
        if (status < 0) return -1;
    }
    const char *name = phases->text = text ? PyBytes_AsString(text) : NULL;
    phases->kind = !name ? OTHER : !strcmp(name, "prefill") ? PREFILL : !strcmp(name, "decode") ? DECODE : OTHER;
    Py_INCREF(phase);
    Py_XDECREF(phases->object);
    phases->object = phase;
    return 0;
}

/* Reads one tuple, and adds its weight to `tokens`. Returns as `read_request` does. */
static int read_item(PyObject *item, PyObject *pack, Phases *phases, double *tokens, Request *request) {
    PyObject *fields[FIELDS];
    Py_ssize_t size = PyTuple_Size(item);
    if (size < 1 || size > FIELDS) {
        PyErr_SetString(PyExc_TypeError, "a step's request must be a rocm_otel.Request");
        return -1;
    }
    for (int i = 0; i < FIELDS; i++) fields[i] = i < size ? PyTuple_GetItem(item, i) : Py_None;
    PyObject *given = fields[WEIGHT];
    double weight = given == Py_None ? 1 : PyLong_CheckExact(given) ? PyLong_AsDouble(given) : PyFloat_AsDouble(given);
    if ((weight == -1 && PyErr_Occurred()) || read_phase(fields[PHASE], phases) < 0) return -1;
    memset(request, 0, sizeof *request);
    int status = read_request(item, fields, pack, request);
    request->phase = phases->text;
    request->weight = weight > 0 && isfinite(weight) ? weight : 1;
    tokens[phases->kind] += request->weight;
    return status;
}

static uint64_t whole(double tokens) { return tokens < 1e18 ? (uint64_t)(tokens + 0.5) : (uint64_t)1e18; }

PyObject *begin_step(PyObject *module, PyObject *arguments) {
    unsigned long long function, number;
    PyObject *name, *given, *pack;
    Phases phases = {0};
    if (!PyArg_ParseTuple(arguments, "KSKOOO", &function, &name, &number, &given, &pack, &phases.encode)) return NULL;
    PyObject *items = PySequence_Tuple(given);
    if (!items) return NULL;
    Py_ssize_t size = PyTuple_Size(items);
    Request *requests = PyMem_Malloc((size_t)size * sizeof *requests);
    phases.texts = requests ? PyDict_New() : PyErr_NoMemory();
    double tokens[KINDS] = {0};
    size_t count = 0;
    int status = phases.texts ? 0 : -1;
    for (Py_ssize_t i = 0; i < size && status >= 0; i++) {
        PyObject *item = PyTuple_GetItem(items, i), *made = PyTuple_Check(item) ? NULL : (item = PySequence_Tuple(item));
        status = item ? read_item(item, pack, &phases, tokens, requests + count) : -1;
        count += status > 0;
        Py_XDECREF(made);
    }
    if (status >= 0) {
        Step step = {sizeof step, PyBytes_AsString(name), number, requests, count, sizeof *requests};
        step.prefill_tokens = whole(tokens[PREFILL]);
        step.decode_tokens = whole(tokens[DECODE]);
        ((int (*)(const Step *))(uintptr_t)function)(&step);
    }
    PyMem_Free(requests);
    Py_XDECREF(phases.object);
    Py_XDECREF(phases.texts);
    Py_DECREF(items);
    if (status < 0) return NULL;
    Py_RETURN_NONE;
}
