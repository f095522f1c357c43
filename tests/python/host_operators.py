"""Gives PyTorch real values on the stand-in card, where its own kernels do nothing.

After install(), each operator on CUDA tensors waits for the current stream alone, and then runs its
CPU version over the same memory. So an operator that lacks a wait for another stream reads stale
values, as on a card. During a capture the operator becomes a node of the graph instead.

The operators are replaced in the dispatcher. A TorchDispatchMode would miss those that run on other
threads, and those that a backend calls from inside another operator.
"""

import ctypes
import numbers
import warnings
from functools import cache, partial

import torch
from torch.utils._pytree import tree_leaves, tree_map

# These launch no kernel, so PyTorch's own versions work.
_KEPT = {
    "_local_scalar_dense",
    "_reshape_alias",
    "as_strided",
    "empty",
    "empty_strided",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
    "unfold",
    "view",
    "view_as_complex",
    "view_as_real",
}

# Those that sparse gradients need.
_SPARSE = ["_coalesce", "add.Tensor", "add_.Tensor"]

_library = torch.library.Library("aten", "IMPL")
_HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_captured = []  # A graph may call these for as long as the process lives.


@cache
def install():
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns that kernels are replaced.
        for qualified in [*names, "aten::copy_"]:
            namespace, _, name = qualified.partition("::")
            if namespace == "aten" and name.partition(".")[0] not in _KEPT:
                _library.impl(name, partial(_run, name), "CUDA", allow_override=True)
        for name in _SPARSE:
            _library.impl(name, partial(_run_sparse, name), "SparseCUDA", allow_override=True)


def _operator(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


@torch.compiler.disable
def _run(name, /, *arguments, **options):
    operator = _operator(name)
    if not torch._C._should_allow_numbers_as_tensors(name.partition(".")[0]):
        arguments = _with_numbers_as_tensors(operator, arguments)
    leaves = tree_leaves((arguments, options))
    card = next((leaf.device for leaf in leaves if _is_on_card(leaf)), options.get("device"))
    with torch.cuda.device(card):
        if torch.cuda.is_current_stream_capturing():
            return _capture(operator, arguments, options)
        torch.cuda.current_stream().synchronize()
        return _run_on(_host_view, operator, arguments, options, _upload)[0]


def _with_numbers_as_tensors(operator, arguments):
    """A tensor that C++ made from a number reaches Python as that number again."""
    tensor = next((value for value in arguments if isinstance(value, torch.Tensor)), None)
    return tuple(
        torch.tensor(value, dtype=torch.result_type(tensor, value))
        if isinstance(value, numbers.Number) and declared.type == torch.TensorType.get()
        else value
        for value, declared in zip(arguments, operator._schema.arguments, strict=False)
    )


def _run_sparse(name, /, *arguments, **options):
    """A sparse tensor has no one block of memory to view, so this works on copies."""
    target = arguments[0]
    result = _operator(name)(*tree_map(partial(_convert, torch.Tensor.cpu), arguments), **options)
    result = result.to(target.device)
    return target.copy_(result) if name.partition(".")[0].endswith("_") else result


def _capture(operator, arguments, options):
    """Only shapes are known now. The node keeps addresses and no tensors, as a kernel would."""
    results, fresh = _run_on(_shape_of, operator, arguments, options, _allocate)
    arguments, options = tree_map(partial(_convert, _host_view), (arguments, options))
    outputs = {place: _host_view(tensor) for place, tensor in fresh.items()}

    def replay(_):
        with torch.inference_mode():
            values = tree_leaves(operator(*arguments, **options))
            for place, output in outputs.items():
                output.copy_(values[place])

    _captured.append(_HostFunction(replay))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    assert ctypes.CDLL(None).cudaLaunchHostFunc(stream, _captured[-1], None) == 0
    return results


def _run_on(twin_of, operator, arguments, options, to_card):
    """Runs the operator on a twin of each CUDA tensor. Returns its results on the card, and those of
    them that are new, by their place."""
    originals = {}

    def remember(tensor):
        twin = twin_of(tensor)
        originals[id(twin)] = tensor, twin
        return twin

    arguments, options = tree_map(partial(_convert, remember), (arguments, options))
    results = operator(*arguments, **options)
    for tensor, twin in originals.values():
        if twin.shape != tensor.shape:  # The operator has resized an `out` argument.
            tensor.resize_(twin.shape)
            if not twin.is_meta:
                _host_view(tensor).copy_(twin)
    given = {id(leaf) for leaf in tree_leaves((arguments, options))}
    fresh = {}
    places = iter(range(len(tree_leaves(results))))

    def restore(result):
        place = next(places)
        if id(result) in originals:
            return originals[id(result)][0]
        if isinstance(result, torch.Tensor) and id(result) not in given:
            fresh[place] = to_card(result)
        return fresh.get(place, result)

    return tree_map(restore, results), fresh


def _convert(twin_of, value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return twin_of(value) if _is_on_card(value) else value


def _is_on_card(value):
    return isinstance(value, torch.Tensor) and value.is_cuda


def _host_view(tensor):
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype)  # This one can be resized.
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), torch.device("cpu"), memory.nbytes()
    )
    view = torch.empty(0, dtype=tensor.dtype)
    view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def _shape_of(tensor):
    return _allocate(tensor, "meta")


def _allocate(like, device="cuda"):
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)


def _upload(values):
    if values.is_sparse:
        return values.cuda()
    tensor = _allocate(values)
    _host_view(tensor).copy_(values)
    return tensor
