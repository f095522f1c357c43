"""The context, the ops and their tensors, and the stubs."""

import ast
import ctypes
import datetime
import gc
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

import rankwise
from rankwise import _core, context, ops


@pytest.fixture(autouse=True)
def fresh_context():
    yield
    context.reset_context()


@pytest.mark.parametrize(
    ("name", "given", "stored"),
    [
        ("mode", context.GRAPH_MODE, 0),
        ("mode", context.PYNATIVE_MODE, 1),
        ("enable_profiling", np.True_, True),
        ("device_id", np.int16(3), 3),
        ("device_target", " gpu ", "GPU"),
        ("single_card", True, True),
        ("timeout", 5, 5.0),
        ("timeout", np.float32(0.5), 0.5),
        ("timeout", math.inf, math.inf),
        ("warn_after", datetime.timedelta(minutes=2), 120.0),
        ("save_dump_path", Path("dumps/é"), "dumps/é"),
    ],
)
def test_an_option_keeps_its_value(name, given, stored):
    context.set_context(**{name: given})
    assert context.get_context(name) == stored
    assert type(context.get_context(name)) is type(stored)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("device_id", "1", TypeError),
        ("device_id", True, TypeError),
        ("device_id", 1.0, TypeError),
        ("device_id", None, TypeError),
        ("device_id", 1 << 70, ValueError),
        ("device_id", -1, ValueError),
        ("device_target", 7, TypeError),
        ("enable_dump", 1, TypeError),
        ("mode", 2, ValueError),
        ("timeout", math.nan, ValueError),
        ("variable_memory_max_size", "lots", ValueError),
        ("print_file_path", "/", IOError),
        ("time_out", [], ValueError),
    ],
)
def test_a_bad_option_is_named_and_changes_nothing(name, value, error):
    with pytest.raises(error, match=name) as caught:
        context.set_context(seed=5, **{name: value})
    assert isinstance(caught.value, rankwise.Error)
    assert context.get_context("seed") == -1


def test_errors_survive_pickling():
    for error in (rankwise.TimeoutError("late"), rankwise.IOError("full")):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy)) == (type(error), str(error))
    assert issubclass(rankwise.TimeoutError, TimeoutError)
    assert issubclass(rankwise.PeerError, rankwise.RuntimeError)


def test_range_matches_numpy():
    random = np.random.default_rng(1)
    for _ in range(100):
        start, span, delta = (int(n) for n in random.integers([-99, 0, 1], 99))
        sign = int(random.choice([-1, 1]))
        inputs = start, start + sign * span, sign * delta
        np.testing.assert_array_equal(ops.range(*inputs).numpy(), np.arange(*inputs), strict=True)


def test_range_takes_its_dtype_from_arrays_or_the_option():
    assert ops.range(0, 0.3, 0.1).numpy().tolist() == [0, 0.1, 0.2]
    assert ops.range(np.float32(0), 2, 1).dtype == "float32"
    assert ops.range(np.array([1], np.int32), 4, 1).dtype == "int32"
    for dtype in ("float32", " Float32", np.float32, np.dtype("f4")):
        assert ops.range(0, 2, 1, dtype=dtype).dtype == "float32"


def test_randperm_is_a_padded_permutation():
    values = ops.randperm(50, max_length=53, seed=7).numpy()
    assert values.dtype == np.int32
    assert sorted(values[:50]) == list(range(50))
    assert values[50:].tolist() == [-1] * 3
    again = ops.randperm(np.array([50]), max_length=51, pad=2**64 - 1, dtype=np.uint64, seed=7)
    assert again.numpy().tolist() == [*values[:50].tolist(), 2**64 - 1]
    assert ops.randperm(50, seed=8).numpy().tolist() != values[:50].tolist()


def test_reverse_matches_numpy():
    random = np.random.default_rng(2)
    for _ in range(100):
        shape = random.integers(0, 5, random.integers(1, 6))
        x = random.integers(0, 2, shape).astype(random.choice(["?", "u1", "f2", "i4", "f8"]))
        axes = tuple(a - x.ndim * random.integers(2) for a in range(x.ndim) if random.integers(2))
        np.testing.assert_array_equal(
            ops.reverse_v2(x, axes).numpy(), np.flip(x, axes), strict=True
        )
    assert ops.reverse_v2(ops.range(0, 3, 1), -1).numpy().tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: ops.range(0, 5, 0), RuntimeError, "delta cannot be equal to zero"),
        (lambda: ops.range(0, 5, 1, maxlen=4), RuntimeError, "maxlen|maximum"),
        (lambda: ops.range(0, "5", 1), TypeError, "the limit of range must be a number"),
        (lambda: ops.range(0, True, 1), TypeError, "limit must be an integer"),
        (lambda: ops.range(0, 1 << 64, 1), ValueError, "limit does not fit"),
        (lambda: ops.range(0, 5, 1, dtype="real"), TypeError, "one of bool, int8"),
        (lambda: ops.range(0, 5, 1, dtype=">i4"), TypeError, "one of"),
        (lambda: ops.range(0, 5, 1, location="disk"), ValueError, "one of cpu, gpu"),
        (lambda: ops.range(0, 5, 1, stream="main"), TypeError, "stream must be"),
        (lambda: ops.randperm(5, seed=-1), ValueError, "seed must be from 0"),
        (lambda: ops.randperm(5, dtype=float), TypeError, "float64"),
        (lambda: ops.reverse_v2(np.zeros(3), [0, 0]), ValueError, "ReverseV2"),
        (lambda: ops.reverse_v2(np.zeros(3), [0.0]), TypeError, "an axis must be an integer"),
        (lambda: ops.reverse_v2(np.zeros([1] * 9), 0), ValueError, "more than 8 dimensions"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text) as caught:
        call()
    assert isinstance(caught.value, rankwise.Error)


def test_a_tensor_shares_its_memory_for_as_long_as_it_is_used():
    tensor = ops.range(0, 1 << 16, 1)
    assert (tensor.shape, tensor.size, tensor.nbytes) == ((1 << 16,), 1 << 16, 8 << 16)
    assert tensor.location == "cpu"
    shared = [tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor)]
    copies = [np.array(tensor), np.from_dlpack(tensor, copy=True)]
    shared[0][0] = 9
    del tensor
    gc.collect()
    ops.range(5, 5 + (1 << 16), 1)  # It would get the memory, if that were free.
    assert [array[0] for array in shared + copies] == [9, 9, 9, 0, 0]


@pytest.mark.parametrize(("copy", "flags"), [(None, 0), (False, 0), (True, 2)])
def test_an_export_says_whether_it_is_a_copy(copy, flags):
    tensor = ops.range(0, 4, 1)
    capsule = tensor.__dlpack__(max_version=(1, 0), copy=copy)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    address = pointer_in(capsule, b"dltensor_versioned")
    assert ctypes.c_uint64.from_address(address + 24).value == flags
    assert '"dltensor"' in repr(tensor.__dlpack__(copy=copy))


def test_the_stubs_match_the_module():
    def parameters(function):
        named = function.args.kwonlyargs
        return [a.arg for a in function.args.args if a.arg != "self"], [a.arg for a in named]

    def compare(stub, thing):
        declared = {getattr(n, "name", None) or getattr(n, "target", n): n for n in stub.body}
        declared = {getattr(name, "id", name): node for name, node in declared.items()}
        public = {name for name in vars(thing) if not name.startswith("_")}
        only_types = {"Array", "Stream"}
        assert public == {n for n in declared if isinstance(n, str) and n[0] != "_"} - only_types
        for name in public:
            member = vars(thing)[name]
            if isinstance(member, type):
                compare(declared[name], member)
            elif hasattr(member, "__nb_signature__"):
                actual = ast.parse(member.__nb_signature__[0][0].replace("\\", "") + ": ...")
                assert parameters(declared[name]) == parameters(actual.body[0]), name

    compare(ast.parse(Path(rankwise.__file__).with_name("_core.pyi").read_text()), _core)
