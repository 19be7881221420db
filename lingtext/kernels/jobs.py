"""Runs a Numba kernel for XLA, on XLA's own threads and without Python. `lingtext.models.foreign` is the JAX side.

A *job* is one call of a kernel from a jitted function. It is divided into numbered tasks, which the threads take in
turn. A task writes its own part of the results, so they do not depend on the number of threads.

XLA describes a call in the C structures of version 0.3 of `xla/ffi/api/c_api.h`. All their fields are 8 bytes apart,
so this module reads them as arrays of int64, which spares the user a C compiler. `LayoutCheck` finds out whether the
installed XLA still has those structures.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.types.function_type import CompileResultWAP
from numba.extending import intrinsic

from lingtext.kernels.compiling import compiled

# Given a job and the number of a task, a kernel does that task and returns True.
Kernel = Callable[[int, int], bool]

_VERSION = 3 << 32  # the major version is in the low half, and the minor version in the high half
# The positions of fields in XLA_FFI_CallFrame, XLA_FFI_Buffer and XLA_FFI_Api.
_EXTENSION, _API, _CONTEXT, _ARGUMENTS, _RESULTS, _FRAME_FUTURE = 1, 2, 3, 7, 12, 21
_DATA, _RANK, _DIMENSIONS = 3, 4, 5
# The size in bytes that each structure states in its first field. XLA_FFI_Api grows at its end, so it may be larger.
_SIZES = {"frame": 168, "list": 40, "buffer": 48, "version": 24, "extension": 32}
_CREATE_ERROR, _SCHEDULE, _CREATE_FUTURE, _SET_AVAILABLE, _SET_ERROR = 6, 17, 19, 20, 21
_RESOURCE_EXHAUSTED, _MESSAGE = 8, np.frombuffer(b"A kernel could not allocate its memory.\0", np.uint8)
# The fields of a job. The address, rows and columns of each array follow them.
_NEXT_TASK, _TASKS_LEFT, _FAILURES, _THREADS_LEFT, _TASKS, _KERNEL, _JOB_API, _FUTURE, _ARRAYS = range(9)

_malloc = types.ExternalFunction("malloc", types.int64(types.int64))
_free = types.ExternalFunction("free", types.void(types.int64))
_alive: list[object] = []  # compiled functions whose addresses are in use


@functools.cache
def handler(kernel: Kernel) -> CFunc:
    """Compiles a kernel, and returns the C function that XLA calls to run it."""
    task, work = address_of(kernel, 2), address_of(_work, 1)
    start = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(address_of(_start, 3))
    # Addresses differ between processes, so only this function holds them. It is quick to compile, and not cached.
    return numba.cfunc("int64(int64)")(lambda frame: start(frame, task, work))


@functools.cache
def address_of(function: Callable[..., int], arguments: int) -> int:
    """Compiles a function of int64 arguments, and returns the address at which C can call it."""
    _alive.append(kernel := compiled(error_model="numpy", no_cfunc_wrapper=False, no_cpython_wrapper=True)(function))
    return CompileResultWAP(kernel.get_compile_result(types.int64(*[types.int64] * arguments))).__wrapper_address__()


class LayoutCheck:
    """A handler for XLA that only compares the sizes of the structures in a call with those that this module assumes.

    It reads no field until the size of its structure has proved right.

    Attributes:
        function: The C function, to be registered and called with one argument.
        has_passed: Whether such a call has come, and every size in it was right.
    """

    def __init__(self) -> None:
        self.function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(self._answer)
        self.has_passed = False

    def _answer(self, address: int) -> int:
        def at(address: int) -> Any:
            return ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))

        frame = at(address)
        if frame[0] != _SIZES["frame"]:
            return 0
        if frame[_EXTENSION]:  # unless it is told a version, XLA refuses to register the handler
            extension = at(frame[_EXTENSION])
            if extension[0] == _SIZES["extension"]:
                at(extension[3])[3] = _VERSION
            return 0
        api = at(frame[_API])
        self.has_passed = (
            api[0] > 8 * _SET_ERROR
            and api[2] == _SIZES["version"]
            and ctypes.c_int32(api[4]).value == ctypes.c_int32(_VERSION).value  # the major versions
            and frame[_ARGUMENTS - 2] == frame[_RESULTS - 2] == _SIZES["list"]
            and at(at(frame[_ARGUMENTS + 2])[0])[0] == _SIZES["buffer"]
        )
        return 0


@compiled()
def floats(job: int, number: int) -> np.ndarray:
    """Returns a job's float32 array as a matrix [other axes, last axis]. Arguments come first, and then results."""
    fields = _fields(job + 8 * (_ARRAYS + 3 * number))
    return numba.carray(_pointer(fields[0]), (fields[1], fields[2]), np.float32)


@compiled()
def integers(job: int, number: int) -> np.ndarray:
    """Returns a job's int32 array, flattened."""
    fields = _fields(job + 8 * (_ARRAYS + 3 * number))
    return numba.carray(_pointer(fields[0]), fields[1] * fields[2], np.int32)


@compiled()
def task_count(job: int) -> int:
    return _fields(job)[_TASKS]


def _start(frame_address: int, kernel: int, work: int) -> int:
    """Answers a call from XLA, whose first argument holds the numbers of tasks and of threads."""
    frame = _fields(frame_address)
    if frame[_EXTENSION]:  # XLA only asks which version of its interface this is
        _fields(_fields(frame[_EXTENSION])[3])[3] = _VERSION
        return 0
    arguments, results = _fields(frame[_ARGUMENTS + 2]), _fields(frame[_RESULTS + 2])
    counts = numba.carray(_pointer(_fields(arguments[0])[_DATA]), 2, np.int32)
    tasks, threads, inputs = counts[0], counts[1], frame[_ARGUMENTS] - 1

    # The job outlives this call, since other threads may still be working when this one returns.
    address = _malloc(8 * (_ARRAYS + 3 * (inputs + frame[_RESULTS])))
    job = _fields(address)
    for number in range(inputs + frame[_RESULTS]):
        buffer = _fields(arguments[number + 1] if number < inputs else results[number - inputs])
        rows, columns = 1, 1
        for axis in range(buffer[_RANK]):
            rows, columns = rows * columns, _fields(buffer[_DIMENSIONS])[axis]
        at = _ARRAYS + 3 * number
        job[at], job[at + 1], job[at + 2] = buffer[_DATA], rows, columns
    job[_NEXT_TASK], job[_TASKS_LEFT], job[_FAILURES], job[_THREADS_LEFT] = 0, tasks, 0, threads
    job[_TASKS], job[_KERNEL], job[_JOB_API] = tasks, kernel, frame[_API]
    job[_FUTURE] = frame[_FRAME_FUTURE] = _call_api(frame[_API], _CREATE_FUTURE, (0,))[1]
    for _ in range(threads - 1):
        if _call_api(frame[_API], _SCHEDULE, (frame[_CONTEXT], work, address))[0]:  # scheduling failed, so do it here
            _call(work, (address,))
    _call(work, (address,))
    return 0


def _work(address: int) -> int:
    """Does tasks until none is left. Whoever finishes the last task tells XLA, and the last thread frees the job."""
    job = _fields(address)
    while True:
        task = _atomic_add(address + 8 * _NEXT_TASK, 1)
        if task >= job[_TASKS]:
            break
        if not _call(job[_KERNEL], (address, task)):  # Numba returns 0 from a function that raised an exception
            job[_FAILURES] = 1
        if _atomic_add(address + 8 * _TASKS_LEFT, -1) > 1:
            continue
        if job[_FAILURES]:
            error = _call_api(job[_JOB_API], _CREATE_ERROR, (np.int64(_MESSAGE.ctypes.data), _RESOURCE_EXHAUSTED))[0]
            _call_api(job[_JOB_API], _SET_ERROR, (job[_FUTURE], error))
        else:
            _call_api(job[_JOB_API], _SET_AVAILABLE, (job[_FUTURE],))
    if _atomic_add(address + 8 * _THREADS_LEFT, -1) == 1:
        _free(address)
    return 0


@compiled()
def _fields(address: int) -> np.ndarray:
    """Returns the memory at an address as int64. The length is nominal, since Numba checks no bounds."""
    return numba.carray(_pointer(address), 1 << 16, np.int64)


@intrinsic
def _pointer(_, address):  # type: ignore[no-untyped-def]
    return types.voidptr(types.int64), lambda _, builder, __, values: builder.inttoptr(values[0], cgutils.voidptr_t)


@intrinsic
def _atomic_add(_, address, amount):  # type: ignore[no-untyped-def]
    """Adds to the int64 at an address atomically, and returns its earlier value."""

    def build(context, builder, signature, values):  # type: ignore[no-untyped-def]
        return builder.atomic_rmw("add", builder.inttoptr(values[0], values[1].type.as_pointer()), values[1], "acq_rel")

    return types.int64(types.int64, types.int64), build


@intrinsic
def _call(_, address, arguments):  # type: ignore[no-untyped-def]
    """Calls the C function at an address with a tuple of int64."""

    def build(context, builder, signature, values):  # type: ignore[no-untyped-def]
        return _build_call(builder, values[0], cgutils.unpack_tuple(builder, values[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), build


@intrinsic
def _call_api(_, api, function, fields):  # type: ignore[no-untyped-def]
    """Calls a function of XLA_FFI_Api with these fields. Returns its result, and the first field after the call."""

    def build(context, builder, signature, values):  # type: ignore[no-untyped-def]
        word, given = values[0].type, cgutils.unpack_tuple(builder, values[2])
        # Each function takes one structure, which starts with its own size and an extension that is not used.
        packed = cgutils.pack_array(builder, [word(8 * (2 + len(given))), word(0), *given])
        structure = cgutils.alloca_once_value(builder, packed)
        address = builder.load(builder.gep(builder.inttoptr(values[0], word.as_pointer()), [values[1]]))
        result = _build_call(builder, address, [builder.ptrtoint(structure, word)])
        return cgutils.pack_array(builder, [result, builder.extract_value(builder.load(structure), 2)])

    words = types.UniTuple(types.int64, len(fields))
    return types.UniTuple(types.int64, 2)(types.int64, types.int64, words), build


def _build_call(builder: ir.IRBuilder, address: ir.Value, arguments: list[ir.Value]) -> ir.Value:
    function = ir.FunctionType(address.type, [address.type] * len(arguments))
    return builder.call(builder.inttoptr(address, function.as_pointer()), arguments)
