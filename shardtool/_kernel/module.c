/* The Python module: arguments in, a loop without the GIL, and results out. */

#include <stdlib.h>

#include "columns.h"
#include "stable_abi.h"

Loop contains, count_bytes, csv_last_record_end, csv_split, deflate_stored, dictionary_decode,
    examples_decode, examples_encode, find_nulls, hash_bytes, json_encode, keys_find, keys_hash,
    keys_index, keys_pack, lzf_decompress, minhash, mix_words, parquet_encode,
    parquet_longest_entry, parquet_place, parquet_row_marks, parquet_unpack, records_split,
    sort_ties, sort_words, tar_encode, tar_keys, thrift_read, ties_are_equal, use_processor,
    weigh_rows;

/* A letter for each argument: an Arrow array, windows (as native.pyi has them), bytes, labels (a
   tuple of bytes), a number, or the function that the loop may ask. An array or windows come
   first. */
static struct Entry {
    const char *name;
    Loop *loop;
    const char *takes;
    bool is_brief; /* so that waiting to get the GIL back would take longer than the loop */
    PyMethodDef method;
} entries[] = {
#define ENTRY(function, letters, ...) {.name = #function, .loop = function, letters, __VA_ARGS__}
    ENTRY(contains, "bb"),
    ENTRY(count_bytes, "bn"),
    ENTRY(csv_last_record_end, "bnnn"),
    ENTRY(csv_split, "bnnnbnll"),
    ENTRY(deflate_stored, "b"),
    ENTRY(dictionary_decode, "w"),
    ENTRY(examples_decode, "alnn"),
    ENTRY(examples_encode, "wblnn"),
    ENTRY(find_nulls, "w"),
    ENTRY(hash_bytes, "a"),
    ENTRY(json_encode, "albbn"),
    ENTRY(keys_find, "nbbbnbb"),
    ENTRY(keys_hash, "nbb"),
    ENTRY(keys_index, "nbb"),
    ENTRY(keys_pack, "a"),
    ENTRY(lzf_decompress, "bn"),
    ENTRY(minhash, "a"),
    ENTRY(mix_words, "b"),
    ENTRY(parquet_encode, "wlnf"),
    ENTRY(parquet_longest_entry, "bn"),
    ENTRY(parquet_place, "bbn", .is_brief = true),
    ENTRY(parquet_row_marks, "bnnnn"),
    ENTRY(parquet_unpack, "bnnnbn"),
    ENTRY(records_split, "bn"),
    ENTRY(sort_ties, "bbb"),
    ENTRY(sort_words, "an"),
    ENTRY(tar_encode, "aln"),
    ENTRY(tar_keys, "nn", .is_brief = true),
    ENTRY(thrift_read, "bnnn", .is_brief = true),
    ENTRY(ties_are_equal, "abb"),
    ENTRY(use_processor, "n", .is_brief = true),
    ENTRY(weigh_rows, "al"),
};

enum { MOST_ARGUMENTS = 8 };

typedef struct {
    Job job; /* first, so that a job leads to its call */
    const struct Entry *entry;
    Argument arguments[MOST_ARGUMENTS];
    Py_buffer views[MOST_ARGUMENTS];
    PyObject *capsules; /* which keep an array alive */
    Window *windows;
    Py_ssize_t window_count;
    void *thread;               /* while the GIL is released */
    PyObject *function, *answer;
    Buffer *answer_spans;
} Call;

typedef struct {
    PyObject base;
    uint8_t *data;
    size_t size;
} Memory;

static PyObject *memory_type, *fault_type;
static const char PYTHON_ERROR[] = "an exception is set";

static int view_memory(Memory *memory, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, &memory->base, memory->data, memory->size, false, flags);
}

static void free_memory(Memory *memory) {
    free(memory->data);
    PyObject_Free(memory);
    Py_DecRef(memory_type);
}

static void require(Call *call, bool has_worked) {
    if (!has_worked) fail(&call->job, PYTHON_ERROR);
}

static void *capsule(Call *call, PyObject *capsules, int position, const char *name) {
    PyObject *item = PyTuple_GetItem(capsules, position);
    void *pointer = item ? PyCapsule_GetPointer(item, name) : NULL;
    require(call, pointer);
    return pointer;
}

static int64_t take_number(Call *call, PyObject *number) {
    require(call, number);
    int64_t value = PyLong_AsLongLong(number);
    require(call, !PyErr_Occurred());
    return value;
}

static Window whole_window(Call *call, PyObject *capsules) {
    const struct ArrowSchema *schema = capsule(call, capsules, 0, "arrow_schema");
    const struct ArrowArray *array = capsule(call, capsules, 1, "arrow_array");
    return (Window){schema, array, 0, array->length};
}

static void take_array(Call *call, PyObject *array) {
    /* The C interface gives no buffer's size, so Arrow checks those. */
    PyObject *checked = PyObject_CallMethod(array, "validate", NULL);
    require(call, checked);
    Py_DecRef(checked);
    call->capsules = PyObject_CallMethod(array, "__arrow_c_array__", NULL);
    require(call, call->capsules);
    call->windows = new_zeros(&call->job, call->window_count = 1, sizeof(Window));
    call->windows[0] = whole_window(call, call->capsules);
}

static void take_windows(Call *call, PyObject *tuple) {
    call->window_count = PyTuple_Size(tuple);
    require(call, call->window_count >= 0);
    call->windows = new_zeros(&call->job, call->window_count, sizeof(Window));
    for (Py_ssize_t at = 0; at < call->window_count; at++) {
        PyObject *given = PyTuple_GetItem(tuple, at);
        call->windows[at] = whole_window(call, given);
        call->windows[at].start = take_number(call, PyTuple_GetItem(given, 2));
        call->windows[at].stop = take_number(call, PyTuple_GetItem(given, 3));
    }
}

static Labels take_labels(Call *call, PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    require(call, count >= 0);
    Span *items = new_zeros(&call->job, count, sizeof *items);
    Buffer *texts = new_buffer(&call->job, 16 * count);
    for (Py_ssize_t at = 0; at < count; at++) {
        char *data;
        Py_ssize_t size;
        require(call, !PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, at), &data, &size));
        append(texts, data, items[at].size = size);
    }
    for (Py_ssize_t at = 0, start = 0; at < count; start += items[at++].size)
        items[at].data = texts->data + start;
    return (Labels){items, count};
}

static void take_arguments(Call *call, PyObject *given) {
    if (setjmp(call->job.escape)) return;
    for (int at = 0; call->entry->takes[at]; at++) {
        PyObject *item = PyTuple_GetItem(given, at);
        Argument *argument = &call->arguments[at];
        Py_buffer *view = &call->views[at];
        switch (call->entry->takes[at]) {
        case 'a': take_array(call, item); break;
        case 'w': take_windows(call, item); break;
        case 'l': argument->labels = take_labels(call, item); break;
        case 'f':
            call->function = item;
            call->answer_spans = new_buffer(&call->job, 0);
            break;
        case 'b':
            require(call, !PyObject_GetBuffer(item, view, PyBUF_SIMPLE));
            argument->bytes = (Span){view->len ? view->buf : "", view->len};
            break;
        default: argument->number = take_number(call, item);
        }
    }
}

static void run(Call *call) {
    if (setjmp(call->job.escape)) return;
    Column **last = &call->arguments[0].column;
    for (Py_ssize_t at = 0; at < call->window_count; at++, last = &(*last)->next)
        *last = import(&call->job, call->windows[at]);
    call->entry->loop(&call->job, call->arguments);
}

static PyObject *as_view(Buffer *buffer) {
    Memory *memory = (Memory *)PyType_GenericAlloc(memory_type, 0);
    if (!memory) return NULL;
    memory->data = buffer->data;
    memory->size = buffer->size;
    buffer->data = NULL;
    PyObject *view = PyMemoryView_FromObject(&memory->base);
    Py_DecRef(&memory->base);
    return view;
}

static PyObject *as_dict(PyObject *tuple) {
    PyObject *dict = PyDict_New();
    for (Py_ssize_t at = 0; dict && at < PyTuple_Size(tuple); at += 2) {
        if (PyDict_SetItem(dict, PyTuple_GetItem(tuple, at), PyTuple_GetItem(tuple, at + 1))) {
            Py_DecRef(dict);
            dict = NULL;
        }
    }
    Py_DecRef(tuple);
    return dict;
}

/* Pops one result, with all that it holds. */
static PyObject *pop_result(const Result **top) {
    Result result = *--*top;
    switch (result.kind) {
    case GIVES_NONE: return Py_BuildValue("");
    case GIVES_NUMBER: return PyLong_FromLongLong(result.number);
    case GIVES_BUFFER: return as_view((Buffer *)result.pointer);
    case GIVES_BYTES: return PyBytes_FromStringAndSize(result.pointer, result.number);
    default: break;
    }
    PyObject *tuple = PyTuple_New(result.number);
    for (Py_ssize_t at = result.number; tuple && at--;) {
        PyObject *item = pop_result(top);
        if (!item || PyTuple_SetItem(tuple, at, item)) {
            Py_DecRef(tuple);
            return NULL;
        }
    }
    return tuple && result.kind == GIVES_DICT ? as_dict(tuple) : tuple;
}

/* False where an exception is set. */
static bool call_function(Call *call) {
    Buffer *results = call->job.results;
    const Result *top = (const Result *)(results->data + results->size);
    PyObject *question = pop_result(&top);
    advance(results, (const uint8_t *)top);
    Py_DecRef(call->answer);
    call->answer = question ? PyObject_CallFunctionObjArgs(call->function, question, NULL) : NULL;
    Py_DecRef(question);
    return call->answer;
}

/* After a failure here the GIL is held, and `thread` says so. */
static Labels ask(Job *job) {
    Call *call = (Call *)job;
    PyEval_RestoreThread(call->thread);
    call->thread = NULL;
    require(call, call_function(call));
    Py_ssize_t count = PyTuple_Size(call->answer);
    require(call, count >= 0);
    Span *spans = (Span *)room(call->answer_spans, count * sizeof *spans);
    for (Py_ssize_t at = 0; at < count; at++) {
        char *data;
        Py_ssize_t size;
        require(call, !PyBytes_AsStringAndSize(PyTuple_GetItem(call->answer, at), &data, &size));
        spans[at] = (Span){(const uint8_t *)data, size};
    }
    call->thread = PyEval_SaveThread();
    return (Labels){spans, count};
}

static PyObject *outcome(const Job *job) {
    if (!job->fault) {
        const Result *top = (const Result *)(job->results->data + job->results->size);
        return pop_result(&top);
    }
    if (job->fault == NO_MEMORY) return PyErr_NoMemory();
    if (job->fault == PYTHON_ERROR) return NULL;
    PyObject *details = Py_BuildValue("sLL", job->fault, job->row, job->column);
    if (details) PyErr_SetObject(fault_type, details);
    Py_DecRef(details);
    return NULL;
}

static PyObject *call_entry(PyObject *number, PyObject *given) {
    Call call = {.job.ask = ask, .entry = &entries[PyLong_AsLongLong(number)]};
    Py_ssize_t count = strlen(call.entry->takes);
    if (PyTuple_Size(given) != count)
        return PyErr_Format(PyExc_TypeError, "%s takes %zd arguments", call.entry->name, count);
    take_arguments(&call, given);
    if (!call.job.fault) {
        if (!call.entry->is_brief) call.thread = PyEval_SaveThread();
        run(&call);
        if (call.thread) PyEval_RestoreThread(call.thread);
    }
    PyObject *result = outcome(&call.job);
    Py_DecRef(call.capsules);
    Py_DecRef(call.answer);
    end_job(&call.job);
    for (int at = 0; at < count; at++) PyBuffer_Release(&call.views[at]);
    return result;
}

static bool add_entry(PyObject *module, size_t position) {
    struct Entry *entry = &entries[position];
    entry->method = (PyMethodDef){entry->name, call_entry, METH_VARARGS, NULL};
    PyObject *number = PyLong_FromLongLong(position);
    PyObject *function = number ? PyCFunction_NewEx(&entry->method, number, NULL) : NULL;
    bool has_worked = !PyModule_AddObjectRef(module, entry->name, function);
    Py_DecRef(number);
    Py_DecRef(function);
    return has_worked;
}

PyObject *PyInit_native(void) {
    static PyModuleDef definition = {.base.references = 1, .name = "native", .size = -1};
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, view_memory}, {Py_tp_dealloc, free_memory}, {0, NULL}};
    static PyType_Spec memory = {
        "shardtool._kernel.native.Memory", sizeof(Memory), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
        slots};
    choose_instructions(true);
    if (!(memory_type = PyType_FromSpec(&memory))) return NULL;
    fault_type = PyErr_NewException("shardtool._kernel.native.Fault", PyExc_ValueError, NULL);
    PyObject *module = fault_type ? PyModule_Create2(&definition, PYTHON_ABI_VERSION) : NULL;
    bool has_worked = module && !PyModule_AddObjectRef(module, "Fault", fault_type);
    for (size_t at = 0; has_worked && at < sizeof entries / sizeof *entries; at++)
        has_worked = add_entry(module, at);
    if (has_worked) return module;
    Py_DecRef(module);
    return NULL;
}
