"""Which arrays are taken and which refused. In a world of one, all_reduce copies its input."""

import array
import ctypes
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

import rankwise

DTYPES = ["bool", "float16", "float32", "float64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(scope="module")
def world():
    with rankwise.Job() as job:
        yield job.world


class OnlyDlpack:
    def __init__(self, wrapped, **forced):
        self.wrapped, self.forced = wrapped, forced

    def __dlpack_device__(self):
        return self.wrapped.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.wrapped.__dlpack__(**options | self.forced)


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.wrapped.__dlpack__(stream=stream)


class OldTorch(torch.Tensor):
    __dlpack_c_exchange_api__ = None


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (4,), strides=(1,), storage_offset=4)

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


def read_only(values):
    values.flags.writeable = False
    return values


def freed():
    tensor = torch.zeros(8)[4:]
    tensor.untyped_storage().resize_(0)  # As FSDP does between uses.
    return tensor


def quietly(make):
    with warnings.catch_warnings(action="ignore"):
        return make()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_crosses_between_libraries(world, dtype):
    values = np.arange(6).astype(dtype).reshape(2, 3)
    tensor = torch.zeros(6, dtype=getattr(torch, dtype))
    own = world.new_tensor((3, 2), tensor.dtype)
    result = np.zeros_like(values)
    for source, target in [(values, tensor), (tensor, own), (own, OnlyDlpack(result))]:
        world.broadcast(source, target, root=0)
    np.testing.assert_array_equal(result, values)
    assert torch.from_dlpack(own).dtype == tensor.dtype


@pytest.mark.parametrize("letter", "?bBhHiIlLqQefd")
def test_numpy_and_its_buffers_agree_on_each_c_type(world, letter):
    values, result = np.arange(3).astype(letter), np.zeros(3, letter)
    own = world.new_tensor(3, values.dtype)
    world.broadcast(values, own, root=0)
    world.broadcast(own, memoryview(result), root=0)
    np.testing.assert_array_equal(result, values)


def test_bfloat16_goes_by_dlpack(world):
    own = world.new_tensor(2, "bfloat16")
    world.all_reduce(torch.tensor([1.5, -2], dtype=torch.bfloat16), own)
    assert torch.from_dlpack(own).tolist() == [1.5, -2]
    with pytest.raises(TypeError, match="NumPy has no bfloat16"):
        own.numpy()


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(9, "f4")[5:],
        lambda: np.zeros((4, 1), "f4", order="F"),
        lambda: np.zeros((3, 4), "f4")[1:2:5],
        lambda: np.zeros([1] * 10 + [2, 2], "f4"),
        lambda: array.array("f", [0] * 4),
        lambda: (ctypes.c_float * 2 * 2)(),
        lambda: memoryview(bytearray(16)).cast("f"),
        lambda: torch.zeros(9)[5:],
        lambda: torch.zeros(1, 4).T,
        lambda: torch.nn.Parameter(torch.zeros(4)),
        lambda: torch.zeros(4, requires_grad=True) * 2,
        lambda: torch.inference_mode()(torch.zeros)(4),
        lambda: torch.zeros(4, requires_grad=True).as_subclass(OldTorch),
    ],
)
def test_an_output_is_written_in_place(world, make):
    output = make()
    world.all_reduce(np.arange(4, dtype="f4"), output)
    values = output.detach() if isinstance(output, torch.Tensor) else output
    assert np.asarray(values).ravel().tolist() == [0, 1, 2, 3]


def test_a_lazy_clone_leaves_its_original_alone(world):
    original = torch.zeros(4)
    clone = torch._lazy_clone(original)
    world.all_reduce(torch.ones(4), clone)
    assert (original.sum(), clone.sum()) == (0, 4)


def test_empty_and_scalar_arrays(world):
    for empty in (np.zeros((3, 0)), np.zeros(8)[:0:2], torch.zeros(0, 2), b""):
        world.all_reduce(empty)
    for source in (np.float32(3), np.array(3, "f4"), torch.tensor(3.0)):
        for target in (np.zeros((), "f4"), torch.zeros(())):
            world.all_reduce(source, target)
            assert target == 3


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: np.zeros(8)[::2], ValueError, "not contiguous"),
        (lambda: memoryview(bytearray(8))[::2], ValueError, "not contiguous"),
        (lambda: np.zeros(4)[::-1], ValueError, "not contiguous"),
        (lambda: np.zeros((2, 2), order="F"), ValueError, "not contiguous"),
        (lambda: OnlyDlpack(np.zeros(8)[::2]), ValueError, "not contiguous"),
        (lambda: torch.zeros(2, 2).T, ValueError, "not contiguous"),
        (lambda: torch.zeros(1).expand(4), ValueError, "not contiguous"),
        (lambda: np.zeros(4, ">f4"), TypeError, "byte-swapped"),
        (lambda: np.zeros(17, "u1")[1:].view("f4"), ValueError, "not aligned"),
        (lambda: np.zeros(4, complex), TypeError, "holds complex128"),
        (lambda: np.zeros(4, np.longdouble), TypeError, "holds float128"),
        (lambda: np.zeros(4, object), TypeError, "holds object"),
        (lambda: np.zeros(4, "f4,f4"), TypeError, "holds"),
        (lambda: np.zeros(4, "datetime64[s]"), TypeError, "does not share its memory"),
        (lambda: np.ma.zeros(4), TypeError, "has a mask"),
        (lambda: torch.zeros(4, dtype=torch.cfloat).conj(), TypeError, "complex64|conj"),
        (lambda: torch.ones(1, dtype=torch.cfloat).conj().imag, ValueError, "negated view"),
        (lambda: torch.zeros(4, dtype=torch.float8_e5m2), TypeError, "float8_e5m2"),
        (lambda: torch.zeros(4, device="meta"), TypeError, "does not share its memory"),
        (lambda: torch.zeros(4).to_sparse(), TypeError, "does not share its memory"),
        (lambda: torch.zeros(4).to_mkldnn(), TypeError, "does not share its memory"),
        (lambda: torch.nested.nested_tensor([[1.0], [2.0]]), TypeError, "does not share"),
        (lambda: torch._efficientzerotensor(4), rankwise.Error, "memory"),
        (freed, rankwise.Error, "memory"),
        (Wrapper, TypeError, "pass the tensor that it wraps"),
        (lambda: [1.0, 2.0], TypeError, "is no array"),
        (lambda: None, TypeError, "is no array"),
    ],
)
def test_an_unsuitable_array_is_refused(world, make, error, text):
    unsuitable = quietly(make)
    with pytest.raises(error, match=f"the buffer of all_reduce, .*({text})"):
        world.all_reduce(unsuitable)
    with pytest.raises(error, match=f"the input of all_gather, .*({text})"):
        world.all_gather_async(unsuitable, np.zeros(4))


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: read_only(np.ones(4, "u1")), "is read-only"),
        (lambda: bytes([1] * 4), "is read-only"),
        (lambda: OnlyDlpack(read_only(np.ones(4, "u1"))), "is read-only"),
        (lambda: OnlyDlpack(np.ones(4, "u1"), copy=True), "only a copy"),
        (lambda: OldDlpack(np.ones(4, "u1")), "may be read-only"),
    ],
)
def test_what_cannot_be_written_is_only_an_input(world, make, text):
    output = np.zeros(4, "u1")
    world.all_reduce(make(), output)
    assert output.sum() == 4
    with pytest.raises(ValueError, match=text):
        world.all_reduce(make())
    with pytest.raises(ValueError, match=text):
        world.all_reduce(output, make())
    with pytest.raises(ValueError, match=text):
        rankwise.Call.broadcast(make(), root=0)


def test_a_call_keeps_the_memory_of_a_tensor_whose_data_is_replaced():
    tensor = torch.zeros(4)
    storage = StorageWeakRef(tensor.untyped_storage())
    call = rankwise.Call.all_reduce(tensor)
    tensor.data = torch.ones(4)
    assert not storage.expired()
    del call
    assert storage.expired()


def test_calls_keep_no_reference(world):
    values, tensor = np.zeros(4), torch.zeros(4)
    subjects = (values, tensor, OnlyDlpack(values), OldDlpack(values))

    def counts():
        return [sys.getrefcount(each) for each in subjects] + [tensor._use_count()]

    def use(subject):
        for call in (world.all_reduce, world.all_reduce_async, rankwise.Call.all_reduce):
            with pytest.raises(rankwise.Error):
                call(subject, np.zeros(8)[::2])
        world.broadcast(subject, root=0)
        world.broadcast_async(subject, root=0).wait()
        world.broadcast_async(subject, root=0)
        world.synchronize()

    before = counts()
    list(map(use, subjects))
    assert counts() == before


def test_other_bad_arguments_are_named(world):
    x = np.zeros(4)
    with pytest.raises(ValueError, match="op must be one of sum, product, min, max, average"):
        world.all_reduce(x, op="mean")
    with pytest.raises(ValueError, match=r"at test_arrays.py:\d+.* the root must be a rank"):
        world.broadcast(x, root=1)
    with pytest.raises(TypeError, match="the input holds float64, but the output float32"):
        world.all_reduce(x, torch.zeros(4))
    with pytest.raises(ValueError, match="counts cannot be empty"):
        world.all_gather(x, x.copy(), counts=[])
    with pytest.raises(TypeError, match="a batch holds rankwise.Calls"):
        world.batch([None])
    with pytest.raises(TypeError, match="timeout must be"):
        world.timeout = "long"
    with pytest.raises(ValueError, match="negative|-1"):
        world.new_tensor((2, -1))
    with pytest.raises(RuntimeError, match="already has a Job"):
        rankwise.Job()
