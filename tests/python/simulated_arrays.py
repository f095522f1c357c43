"""Arrays and streams on the simulated GPU, with the protocols of CuPy, PyTorch and others."""

import contextlib
import ctypes
import sys
import threading
import types
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_size_t, c_void_p, py_object

import numpy as np

import rankwise

_cuda = ctypes.CDLL(rankwise._core.__file__)  # It finds the simulator through its dependency.
_capsules = ctypes.PyDLL(None)
_capsules.PyCapsule_GetPointer.restype = c_void_p
_capsules.PyCapsule_New.restype = py_object


def cuda(function, *arguments):
    assert getattr(_cuda, function)(*arguments) == 0, function


class Stream:
    def __init__(self):
        self.handle = c_void_p()
        cuda("cudaStreamCreateWithFlags", byref(self.handle), 1)  # Apart from the default stream.
        self.ptr = self.handle.value

    def __del__(self, destroy=_cuda.cudaStreamDestroy):
        destroy(self.handle)

    @contextlib.contextmanager
    def held_up(self):
        opened = threading.Event()
        wait = CFUNCTYPE(None, c_void_p)(lambda _: opened.wait())
        _kept.append(wait)
        cuda("cudaLaunchHostFunc", self.handle, wait, None)
        try:
            yield
        finally:
            opened.set()

    def is_idle(self):
        return _cuda.cudaStreamQuery(self.handle) == 0

    def copy(self, target, source, size):
        cuda("cudaMemcpyAsync", c_void_p(target), c_void_p(source), c_size_t(size), 4, self.handle)


_kept = []
current = types.SimpleNamespace(stream=None)


def _managed_tensor(capsule):
    return _capsules.PyCapsule_GetPointer(py_object(capsule), b"dltensor_versioned")


def flags_in(capsule):
    return ctypes.c_uint64.from_address(_managed_tensor(capsule) + 24).value


def address_in(capsule):
    return c_void_p.from_address(_managed_tensor(capsule) + 32).value


def pinned(count):
    pointer = c_void_p()
    cuda("cudaMallocHost", byref(pointer), c_size_t(4 * count))
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(pointer.value))


class Array:
    """float32 on the GPU. As in the real libraries, all work goes on the current stream."""

    def __init__(self, count):
        self._tensor = rankwise.ops.range(0, count, 1, dtype="float32")
        _kept.append(self._tensor)  # Their allocators never give memory back to CUDA.
        rankwise.synchronize()
        self._address = address_in(self._export())
        self._count = count
        self.asked_for = []

    def _export(self):
        return self._tensor.__dlpack__(stream=-1, max_version=(1, 0))

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream, max_version, copy):
        self.asked_for.append(stream)
        return self._export()

    def fill(self, value):
        values = pinned(self._count)
        values[:] = value
        current.stream.copy(self._address, values.ctypes.data, values.nbytes)

    def start_reading(self):
        """The result holds the values once the current stream is idle."""
        values = pinned(self._count)
        current.stream.copy(values.ctypes.data, self._address, values.nbytes)
        return values


class CupyArray(Array):
    """As CuPy 13's, which predates DLPack 1."""

    def __dlpack__(self, stream=None):
        self.asked_for.append(stream)
        return self._tensor.__dlpack__(stream=-1)


sys.modules["cupy"] = types.SimpleNamespace(ndarray=CupyArray)
sys.modules["cupy.cuda"] = types.SimpleNamespace(get_current_stream=lambda: current.stream)


@CFUNCTYPE(c_int, py_object, POINTER(c_void_p))
def _borrow(array, result):
    capsule = array._export()
    result[0] = _managed_tensor(capsule)
    _capsules.PyCapsule_SetName(py_object(capsule), _USED)
    return 0


@CFUNCTYPE(c_int, c_int, c_int, POINTER(c_void_p))
def _current_stream(device_type, device, result):
    result[0] = current.stream.ptr
    return 0


_USED, _TABLE_NAME = b"used_dltensor_versioned", b"dlpack_exchange_api"
_functions = [ctypes.cast(function, c_void_p) for function in (_borrow, _current_stream)]
_table = (c_void_p * 7)(1, None, None, _functions[0], None, None, _functions[1])


class ExchangeArray(Array):
    """As PyTorch's, which has DLPack's table of C functions."""

    __dlpack_c_exchange_api__ = _capsules.PyCapsule_New(_table, _TABLE_NAME, None)
