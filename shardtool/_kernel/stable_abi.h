/* The part of CPython's stable ABI, as of 3.11, that module.c uses.

   Python.h is not used because a machine with no compiler mostly lacks that too. */

#pragma once

#include <stddef.h>

typedef ptrdiff_t Py_ssize_t;
typedef struct PyObject {
    Py_ssize_t references;
    struct PyObject *type;
} PyObject;

typedef struct {
    void *buf;
    PyObject *obj;
    Py_ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    Py_ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *arguments);
    int flags;
    const char *doc;
} PyMethodDef;

typedef struct {
    PyObject base;
    void *init;
    Py_ssize_t index;
    PyObject *copy;
    const char *name, *doc;
    Py_ssize_t size;
    void *methods, *slots, *traverse, *clear, *free;
} PyModuleDef;

typedef struct {
    int slot;
    void *function;
} PyType_Slot;

typedef struct {
    const char *name;
    int basicsize, itemsize;
    unsigned flags;
    PyType_Slot *slots;
} PyType_Spec;

enum { PYTHON_ABI_VERSION = 3, METH_VARARGS = 1, PyBUF_SIMPLE = 0 };
enum { Py_bf_getbuffer = 1, Py_tp_dealloc = 52, Py_TPFLAGS_DISALLOW_INSTANTIATION = 1 << 7 };

#pragma GCC visibility push(default)
extern PyObject *PyExc_TypeError, *PyExc_ValueError;

int PyBuffer_FillInfo(Py_buffer *, PyObject *, void *, Py_ssize_t, int readonly, int flags);
void PyBuffer_Release(Py_buffer *);
int PyBytes_AsStringAndSize(PyObject *, char **, Py_ssize_t *);
PyObject *PyBytes_FromStringAndSize(const char *, Py_ssize_t);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
void *PyCapsule_GetPointer(PyObject *, const char *name);
PyObject *PyDict_New(void);
int PyDict_SetItem(PyObject *, PyObject *key, PyObject *value);
PyObject *PyErr_Format(PyObject *type, const char *format, ...);
PyObject *PyErr_NewException(const char *name, PyObject *base, PyObject *members);
PyObject *PyErr_NoMemory(void);
PyObject *PyErr_Occurred(void);
void PyErr_SetObject(PyObject *type, PyObject *value);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
long long PyLong_AsLongLong(PyObject *);
PyObject *PyLong_FromLongLong(long long);
PyObject *PyMemoryView_FromObject(PyObject *);
int PyModule_AddObjectRef(PyObject *module, const char *name, PyObject *value);
PyObject *PyModule_Create2(PyModuleDef *, int version);
PyObject *PyObject_CallFunctionObjArgs(PyObject *function, ...);
PyObject *PyObject_CallMethod(PyObject *, const char *name, const char *format, ...);
void PyObject_Free(void *);
int PyObject_GetBuffer(PyObject *, Py_buffer *, int flags);
PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t);
PyObject *PyTuple_New(Py_ssize_t);
int PyTuple_SetItem(PyObject *, Py_ssize_t, PyObject *);
Py_ssize_t PyTuple_Size(PyObject *);
PyObject *PyType_FromSpec(PyType_Spec *);
PyObject *PyType_GenericAlloc(PyObject *type, Py_ssize_t items);
PyObject *Py_BuildValue(const char *format, ...);
void Py_DecRef(PyObject *);

PyObject *PyInit_native(void);
#pragma GCC visibility pop
