/* Products of a tall, narrow matrix, in one read of it. ../products.py says what they are.

   BLAS is tuned for square matrices, needs a weighted copy, and reads the rows again for each
   product. This reads a tile of rows once, and fetches the next while it multiplies. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#if !(defined(__x86_64__) || defined(__AARCH64EL__)) || !defined(__GNUC__)
#error "The kernel needs x86-64 or 64-bit ARM, and GCC or Clang. credo runs without it."
#endif

#include "tiles.h"
#include "families.h"

typedef int Products(Matrix, Vectors, const double *, Model *, Results);

#ifdef __x86_64__

#define LANES 8
#define SPAN 3
#define TARGET target("avx512f,fma")
#define NAMED(name) name##_8
#include "loops.h"

#define LANES 4
#define SPAN 3
#define TARGET target("avx2,fma")
#define NAMED(name) name##_4
#include "loops.h"

static Products *with_lanes(int lanes) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return NULL;
    if (lanes == 8 && __builtin_cpu_supports("avx512f")) return products_8;
    return lanes == 4 ? products_4 : NULL;
}

#else  /* every 64-bit ARM processor has NEON */

#define LANES 2
#define SPAN 6
#define TARGET
#define NAMED(name) name##_2
#include "loops.h"

static Products *with_lanes(int lanes) { return lanes == 2 ? products_2 : NULL; }

#endif

/* The arguments' memory. Every shape is checked, so that no call can reach outside it. */
typedef struct { Py_buffer views[11]; int count, failed; } Arguments;

static void require(Arguments *held, int condition) {
    if (!condition && !held->failed) PyErr_SetString(PyExc_ValueError, "unfit for the kernel");
    held->failed |= !condition;
}

/* Doubles, or floats too where `smallest` is 4. */
static Py_buffer *numbers(Arguments *held, PyObject *object, int flags, Size smallest) {
    Py_buffer *view = held->views + held->count;
    if (held->failed || (held->failed = PyObject_GetBuffer(object, view, flags | PyBUF_FORMAT)))
        return NULL;
    held->count++;
    const char *format = view->format + strspn(view->format, "@=<");  /* all this byte order */
    require(held, !strcmp(format, "d") || (smallest == 4 && !strcmp(format, "f")));
    require(held, !held->failed && (uintptr_t)view->buf % view->itemsize == 0);
    return held->failed ? NULL : view;
}

static Matrix matrix(Arguments *held, PyObject *object, int flags, Size smallest) {
    Py_buffer *view = numbers(held, object, PyBUF_STRIDES | flags, smallest);
    require(held, view && view->ndim == 2);
    if (held->failed) return (Matrix){0};
    return (Matrix){view->buf,        view->shape[0],   view->shape[1],
                    view->strides[0], view->strides[1], view->itemsize};
}

static double *flat(Arguments *held, PyObject *object, Size size, int flags) {
    Py_buffer *view = numbers(held, object, PyBUF_C_CONTIGUOUS | flags, 8);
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

static PyObject *products(PyObject *module, PyObject *arguments) {
    int lanes, done;
    PyObject *cells, *shift, *vectors, *row_weights, *sums, *diagonal, *gram, *terms[4] = {NULL};
    Model model = {0};
    if (!PyArg_ParseTuple(arguments, "iOOOOOOO|(pddOOOO)", &lanes, &cells, &shift, &vectors,
                          &row_weights, &sums, &diagonal, &gram, &model.poisson, &model.intercept,
                          &model.centre, terms, terms + 1, terms + 2, terms + 3))
        return NULL;
    Arguments held = {0};
    Matrix x = matrix(&held, cells, 0, 4);
    x.shift = optional(&held, shift, x.columns, 0);
    Matrix against = matrix(&held, vectors, PyBUF_C_CONTIGUOUS, 8);
    model.weights = optional(&held, row_weights, x.rows, 0);
    Results out = {flat(&held, sums, AGAINST * (1 + x.columns), PyBUF_WRITABLE),
                   optional(&held, diagonal, x.columns, PyBUF_WRITABLE)};
    if (gram != Py_None) {
        Matrix square = matrix(&held, gram, PyBUF_WRITABLE, 8);
        require(&held, square.rows == x.columns && square.columns == x.columns);
        require(&held, square.column_step == 8 && !out.diagonal);
        out.gram = (double *)square.cells;
        out.gram_step = square.row_step / 8;
    }
    if (terms[0]) {
        model.slopes = flat(&held, terms[0], x.columns, 0);
        model.outcomes = flat(&held, terms[1], x.rows, 0);
        model.offset = optional(&held, terms[2], x.rows, 0);
        model.trials = optional(&held, terms[3], x.rows, 0);
    }
    require(&held, with_lanes(lanes) && x.columns > 0);
    require(&held, against.columns == x.rows && against.rows <= AGAINST);
    if (!held.failed) {
        Vectors given = {(const double *)against.cells, against.rows};
        Py_BEGIN_ALLOW_THREADS
        done = with_lanes(lanes)(x, given, model.weights, terms[0] ? &model : NULL, out);
        Py_END_ALLOW_THREADS
        if ((held.failed = !done)) PyErr_NoMemory();
    }
    if (!finish(&held)) return NULL;
    return Py_BuildValue("dd", tile_sum(model.values), tile_sum(model.squares));
}

static PyObject *widest_lanes(PyObject *module, PyObject *unused) {
    int lanes = 8;
    while (lanes && !with_lanes(lanes)) lanes /= 2;
    return PyLong_FromLong(lanes);
}

static PyMethodDef functions[] = {
    {"products", products, METH_VARARGS, NULL},
    {"widest_lanes", widest_lanes, METH_NOARGS, NULL},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }
