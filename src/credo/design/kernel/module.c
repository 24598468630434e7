/* Products of a tall, narrow matrix, in one read of it. ../products.py says what they are.

   BLAS is tuned for square matrices, needs a weighted copy, and reads the rows again for each
   product. This reads a tile of rows once, and fetches the next while it multiplies. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#if !defined(__x86_64__) || !defined(__GNUC__)
#error "The kernel needs x86-64, and GCC or Clang. credo installs and runs without it."
#endif

#include "tiles.h"
#include "logistic.h"

#define LANES 8
#define TARGET "avx512f,fma"
#define NAMED(name) name##_8
#include "loops.h"

#define LANES 4
#define TARGET "avx2,fma"
#define NAMED(name) name##_4
#include "loops.h"

static int widest(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    return __builtin_cpu_supports("avx512f") ? 8 : 4;
}

/* The arguments' memory. Every shape is checked, so that no call can reach outside it. */
typedef struct { Py_buffer views[11]; int count, failed; } Arguments;

static void require(Arguments *held, int condition) {
    if (!condition && !held->failed) PyErr_SetString(PyExc_ValueError, "unfit for the kernel");
    held->failed |= !condition;
}

static Py_buffer *doubles(Arguments *held, PyObject *object, int flags) {
    Py_buffer *view = held->views + held->count;
    if (held->failed || (held->failed = PyObject_GetBuffer(object, view, flags | PyBUF_FORMAT)))
        return NULL;
    held->count++;
    const char *format = view->format + strspn(view->format, "@=<");  /* all this byte order */
    require(held, !strcmp(format, "d") && (uintptr_t)view->buf % 8 == 0);
    return held->failed ? NULL : view;
}

static Matrix matrix(Arguments *held, PyObject *object, int flags) {
    Py_buffer *view = doubles(held, object, flags);
    require(held, view && view->ndim == 2);
    if (held->failed) return (Matrix){0};
    return (Matrix){view->buf, view->shape[0], view->shape[1], view->strides[0] / 8,
                    view->strides[1] / 8};
}

static double *flat(Arguments *held, PyObject *object, Size size, int flags) {
    Py_buffer *view = doubles(held, object, PyBUF_C_CONTIGUOUS | flags);
    require(held, view && view->len == 8 * size);
    return held->failed ? NULL : view->buf;
}

static double *optional(Arguments *held, PyObject *object, Size size, int flags) {
    return object == Py_None ? NULL : flat(held, object, size, flags);
}

static int finish(Arguments *held) {
    while (held->count) PyBuffer_Release(held->views + --held->count);
    return !held->failed;
}

static PyObject *times(PyObject *module, PyObject *arguments) {
    int lanes;
    PyObject *cells, *right, *result;
    if (!PyArg_ParseTuple(arguments, "iOOO", &lanes, &cells, &right, &result)) return NULL;
    Arguments held = {0};
    Matrix x = matrix(&held, cells, PyBUF_STRIDES);
    const double *vector = flat(&held, right, x.columns, 0);
    double *out = flat(&held, result, x.rows, PyBUF_WRITABLE);
    require(&held, (lanes == 4 || lanes == 8) && lanes <= widest());
    if (!held.failed) {
        Py_BEGIN_ALLOW_THREADS
        (lanes == 8 ? times_8 : times_4)(x, vector, out);
        Py_END_ALLOW_THREADS
    }
    return finish(&held) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *products(PyObject *module, PyObject *arguments) {
    int lanes, done;
    PyObject *cells, *vectors, *row_weights, *sums, *diagonal, *gram, *terms[5] = {NULL};
    Logistic model = {0};
    if (!PyArg_ParseTuple(arguments, "iOOOOOO|(dOOOOO)", &lanes, &cells, &vectors, &row_weights,
                          &sums, &diagonal, &gram, &model.intercept, terms, terms + 1, terms + 2,
                          terms + 3, terms + 4))
        return NULL;
    Arguments held = {0};
    Matrix x = matrix(&held, cells, PyBUF_STRIDES);
    Matrix against = matrix(&held, vectors, PyBUF_C_CONTIGUOUS | (terms[0] ? PyBUF_WRITABLE : 0));
    const double *weights = optional(&held, row_weights, x.rows, 0);
    Results out = {
        flat(&held, sums, against.rows * x.columns, PyBUF_WRITABLE),
        optional(&held, diagonal, x.columns, PyBUF_WRITABLE),
        optional(&held, gram, x.columns * x.columns, PyBUF_WRITABLE),
    };
    if (terms[0]) {
        model.slopes = flat(&held, terms[0], x.columns, 0);
        model.successes = flat(&held, terms[1], x.rows, 0);
        model.weights = optional(&held, terms[2], x.rows, 0);
        model.offset = optional(&held, terms[3], x.rows, 0);
        model.trials = optional(&held, terms[4], x.rows, 0);
    }
    require(&held, (lanes == 4 || lanes == 8) && lanes <= widest() && x.columns > 0);
    require(&held, !(out.diagonal && out.gram));
    require(&held, against.columns == x.rows && 0 < against.rows && against.rows <= AGAINST);
    if (!held.failed) {
        Py_BEGIN_ALLOW_THREADS
        done = (lanes == 8 ? products_8 : products_4)(x, against, weights, terms[0] ? &model : NULL,
                                                      out);
        Py_END_ALLOW_THREADS
        if ((held.failed = !done)) PyErr_NoMemory();
    }
    return finish(&held) ? PyFloat_FromDouble(log_likelihood(&model)) : NULL;
}

static PyObject *widest_lanes(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(widest());
}

static PyMethodDef functions[] = {
    {"times", times, METH_VARARGS, NULL},
    {"products", products, METH_VARARGS, NULL},
    {"widest_lanes", widest_lanes, METH_NOARGS, NULL},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }
