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
/* A step of up to this many requests needs no allocation. */
enum { ON_STACK = 256 };

/* The phases of one step. `texts` keeps each alive in UTF-8, and the rest describes the latest request's. */
typedef struct {
    PyObject *encode, *texts, *object;
    const char *text;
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

/* Anything else than a packed request, null included, stands for one that is not traced. */
static void read_packed(PyObject *packed, Request *request) {
    if (packed && PyBytes_CheckExact(packed) && Py_SIZE(packed) == sizeof *request)
        memcpy(request, PyBytes_AsString(packed), sizeof *request);
    else
        memset(request, 0, sizeof *request);
}

/* Returns -1 for an exception. */
static int read_weight(PyObject *given, Request *request) {
    double weight = given == Py_None ? 1 : PyLong_CheckExact(given) ? PyLong_AsDouble(given) : PyFloat_AsDouble(given);
    request->weight = weight > 0 && isfinite(weight) ? weight : 1;
    return weight == -1 && PyErr_Occurred() ? -1 : 0;
}

/* Fills in all but the phase and the weight. One without a context is left zeroed. Returns -1 for an exception. */
static int read_request(PyObject *item, PyObject *const *fields, PyObject *pack, Request *request) {
    uint64_t preemptions;
    if (fields[CONTEXT] == Py_None) return 0;
    if (fields[TRACESTATE] == Py_None && read_context(fields[CONTEXT], request) &&
        read_count(fields[ARRIVAL], UINT64_MAX, &request->arrival) &&
        read_count(fields[PREEMPTIONS], UINT32_MAX, &preemptions)) {
        request->preemptions = (uint32_t)preemptions;
        return 0;
    }
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return -1;
    PyErr_Clear();
    PyObject *packed = PyObject_CallFunctionObjArgs(pack, item, NULL);
    if (!packed) return -1;
    read_packed(packed, request);
    Py_DECREF(packed);
    return 0;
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
    phases->text = text ? PyBytes_AsString(text) : NULL;
    Py_INCREF(phase);
    Py_XDECREF(phases->object);
    phases->object = phase;
    return 0;
}

/* Reads one tuple. Returns -1 for an exception. */
static int read_item(PyObject *item, PyObject *pack, Phases *phases, Request *request) {
    PyObject *fields[FIELDS];
    Py_ssize_t size = PyTuple_Size(item);
    if (size < 1 || size > FIELDS) {
        PyErr_SetString(PyExc_TypeError, "a step's request must be a rocm_otel.Request");
        return -1;
    }
    for (int i = 0; i < FIELDS; i++) fields[i] = i < size ? PyTuple_GetItem(item, i) : Py_None;
    memset(request, 0, sizeof *request);
    if (read_phase(fields[PHASE], phases) < 0 || read_request(item, fields, pack, request) < 0) return -1;
    request->phase = phases->text;
    return read_weight(fields[WEIGHT], request);
}

/* The bridge counts the step's tokens from the weights. */
static void begin(uintptr_t function, const char *name, uint64_t number, const Request *requests, Py_ssize_t count) {
    Step step = {sizeof step, name, number, requests, (size_t)count, sizeof *requests};
    ((int (*)(const Step *))function)(&step);
}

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
    int status = phases.texts ? 0 : -1;
    for (Py_ssize_t i = 0; i < size && status == 0; i++) {
        PyObject *item = PyTuple_GetItem(items, i), *made = PyTuple_Check(item) ? NULL : (item = PySequence_Tuple(item));
        status = item ? read_item(item, pack, &phases, requests + i) : -1;
        Py_XDECREF(made);
    }
    if (status == 0) begin(function, PyBytes_AsString(name), number, requests, size);
    PyMem_Free(requests);
    Py_XDECREF(phases.object);
    Py_XDECREF(phases.texts);
    Py_DECREF(items);
    if (status < 0) return NULL;
    Py_RETURN_NONE;
}

/* Reads a server's request from its id and its tokens. `prefilling` may be null. Returns -1 for an exception. */
static int read_scheduled(PyObject *key, PyObject *tokens, PyObject *packed, PyObject *prefilling, Request *request) {
    /* A key's own `__hash__` could drop the dictionary's references. */
    Py_INCREF(key);
    Py_INCREF(tokens);
    PyObject *known = PyDict_GetItemWithError(packed, key);
    read_packed(known, request);
    int is_prefill = !known && PyErr_Occurred() ? -1 : prefilling ? PySequence_Contains(prefilling, key) : 0;
    request->phase = is_prefill ? "prefill" : "decode";
    int status = is_prefill < 0 ? -1 : read_weight(tokens, request);
    Py_DECREF(key);
    Py_DECREF(tokens);
    return status;
}

PyObject *begin_batch(PyObject *module, PyObject *arguments) {
    unsigned long long function, number;
    PyObject *tokens, *packed, *prefilling, *key, *value;
    if (!PyArg_ParseTuple(arguments, "KKO!O!O", &function, &number, &PyDict_Type, &tokens, &PyDict_Type, &packed,
                          &prefilling))
        return NULL;
    Py_ssize_t size = PyDict_Size(tokens), count = 0, position = 0;
    Request on_stack[ON_STACK], *requests = size <= ON_STACK ? on_stack : PyMem_Malloc((size_t)size * sizeof *requests);
    if (!requests) return PyErr_NoMemory();
    int has_prefills = PyObject_IsTrue(prefilling), status = has_prefills < 0 ? -1 : 0;
    while (status == 0 && count < size && PyDict_Next(tokens, &position, &key, &value))
        status = read_scheduled(key, value, packed, has_prefills ? prefilling : NULL, requests + count++);
    if (status == 0) begin(function, "batch", number, requests, count);
    if (requests != on_stack) PyMem_Free(requests);
    if (status < 0) return NULL;
    Py_RETURN_NONE;
}

PyObject *end_step(PyObject *module, PyObject *function) {
    int (*end)(void) = (int (*)(void))(uintptr_t)PyLong_AsVoidPtr(function);
    if (!end) return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "the function's address is null");
    end();
    Py_RETURN_NONE;
}
