"""A stand-in for a CUDA device, so that the GPU code runs without one.

Its tensors keep their values on the host, and refuse what CUDA refuses: NumPy views, and mixing
with the host's tensors. Its graphs replay recorded operations on the same memory, and refuse
reads, uploads and freed inputs, among them cuBLAS's workspace. Triton's kernels run in its
interpreter. It shows nothing about speed, the order of streams, or races within a kernel.
"""

import itertools
import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from triton.runtime.jit import KernelInterface

from boltzkit.backends import devices

DEVICE = torch.device("meta")  # PyTorch's CPU build cannot name a CUDA device
_TAKE_HOST_SCALARS = {"add", "sub", "mul", "div", "where", "fill", "copy", "index_put"}
_WAIT_FOR_THE_DEVICE = {
    "_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "unique_consecutive",
    "repeat_interleave", "_linalg_eigh", "_linalg_svd", "_linalg_check_errors",
}  # fmt: skip
_USE_CUBLAS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"}


class _Memory:
    """Lives as long as a tensor or any view of it."""


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, host, memory=None):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
        )
        tensor.host, tensor.memory = host, memory or _Memory()
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("Used outside the simulation.")

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return OnDevice, (self.host,)


def _mapped(kind, change, tree):
    """PyTorch's own tree functions would take most of each operation's time."""
    if isinstance(tree, dict):
        return {name: _mapped(kind, change, x) for name, x in tree.items()}
    if isinstance(tree, list | tuple) and not isinstance(tree, torch.Size):
        return getattr(tree, "_make", type(tree))([_mapped(kind, change, x) for x in tree])
    return change(tree) if isinstance(tree, kind) else tree


def _hosts(tree):
    return _mapped(OnDevice, lambda x: x.host, tree)


def _tensors(tree):
    found = []
    _mapped(torch.Tensor, found.append, tree)
    return found


@cache
def _written(operation):
    """Return the place and the name of each argument that the operation writes to."""
    parameters = enumerate(operation._schema.arguments)
    return [(i, x.name) for i, x in parameters if x.alias_info and x.alias_info.is_write]


class Stream:
    """PyTorch hands out 32 streams in turn, and keeps a cuBLAS workspace for each."""

    current = None

    def __init__(self):
        self.workspace = None

    def wait_stream(self, other):
        pass

    @contextmanager
    def in_use(self):
        before, Stream.current = Stream.current, self
        try:
            yield
        finally:
            Stream.current = before

    def use_workspace(self):
        """One that is made during a capture lies in that graph's pool, and lasts as it does."""
        graph = Graph.capturing
        if self.workspace is None:
            self.workspace = _Memory()
            if graph:
                graph.own.add(self.workspace)
        if graph:
            graph.inputs.append(weakref.ref(self.workspace))


Stream.current = Stream()
_STREAMS = itertools.cycle([Stream() for _ in range(32)])


class Graph:
    capturing = None

    def __init__(self):
        self.steps, self.inputs, self.own, self.undo = [], [], set(), []
        self.stream = None

    def reset(self):
        """As in PyTorch 2.13, this drops the stream's workspace, whoever else still uses it."""
        if self.stream is not None:
            self.stream.workspace = None
        self.__init__()

    __del__ = reset

    def record(self, step, read, written):
        self.steps.append(step)
        self.inputs += [weakref.ref(x.memory) for x in read if x.memory not in self.own]
        self.undo += [(x.host, x.host.clone()) for x in written]

    @contextmanager
    def capture(self, stream, **_):
        assert Graph.capturing is None
        Graph.capturing, self.stream = self, stream
        try:
            with stream.in_use():
                yield
        finally:
            Graph.capturing = None
        with _disable_current_modes():  # A capture computes nothing.
            for host, before in reversed(self.undo):
                host.copy_(before)

    def replay(self):
        assert all(memory() for memory in self.inputs), "The graph uses freed memory."
        with _disable_current_modes():
            for step in self.steps:
                step()


def _spoiled(host):
    return torch.full_like(host, torch.nan if host.is_floating_point() else 1)


def _check(name, args, tensors, written, leaves_device):
    on_host = [x for x in tensors if not isinstance(x, OnDevice)]
    transfers = name in ("copy", "_to_copy") and (on_host or leaves_device)
    indexed = name in ("index", "index_put")
    indices = _tensors(args[1]) if indexed else []
    if not transfers:
        assert all(isinstance(x, OnDevice) for x in [*written, *args[:indexed]]), name
        for x in on_host:
            is_index = any(x is index for index in indices)
            assert is_index or (x.ndim == 0 and name in _TAKE_HOST_SCALARS), f"{name} mixes devices"
    if Graph.capturing:
        is_dynamic = any(x.dtype == torch.bool or not isinstance(x, OnDevice) for x in indices)
        assert not (transfers or is_dynamic or name in _WAIT_FOR_THE_DEVICE), f"{name} in a graph"


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, tensors = dict(kwargs or {}), _tensors((args, kwargs))
        own, target = [x for x in tensors if isinstance(x, OnDevice)], kwargs.get("device")
        if not own and target != DEVICE:
            return operation(*args, **kwargs)
        if operation is torch.ops.aten.squeeze_.dim:  # Within matmul. It changes only the shape.
            args[0].host = args[0].host.squeeze(args[1])
            with torch._C._DisableTorchDispatch():
                return operation(*args)
        name = operation.overloadpacket.__name__.rstrip("_")
        written = _tensors(
            [args[i] if i < len(args) else kwargs.get(x) for i, x in _written(operation)]
        )
        leaves_device = target not in (None, DEVICE)
        _check(name, args, tensors, written, leaves_device)
        if name in _USE_CUBLAS:
            Stream.current.use_workspace()
        host_args, host_kwargs = _hosts(
            (args, kwargs | ({"device": devices.CPU} if target else {}))
        )
        graph, outputs = Graph.capturing, []

        def run():
            result = operation(*host_args, **host_kwargs)
            return _spoiled(result) if "empty" in name else result

        def again():
            for old, new in zip(outputs, _tensors(run()), strict=False):
                old.copy_(new)

        if graph and not operation.is_view:
            graph.record(again, own, written)
        result = run()
        if written:
            return written[0] if len(written) == 1 else tuple(written)
        if leaves_device:
            return result
        is_view = operation.is_view or name == "_unsafe_view"
        result = _mapped(
            torch.Tensor, lambda x: OnDevice(x, own[0].memory if is_view else None), result
        )
        for x in _tensors(result) if graph and not is_view else ():
            outputs.append(x.host)
            graph.own.add(x.memory)
            graph.undo.append((x.host, _spoiled(x.host)))
        return result


class _Constructors(TorchFunctionMode):
    """PyTorch drops the values of data that is sent straight to a meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            given = args[0] if isinstance(args[0], torch.Tensor) else function(args[0])
            return given.to(DEVICE, kwargs.get("dtype"))
        if function is torch.Tensor.__getitem__ and isinstance(args[1], np.ndarray):
            return function(args[0], torch.from_numpy(args[1]))
        return function(*args, **kwargs)


def opaque(function, *arguments):
    """Run a function of the tensors' memory as one operation, which may write to all of them."""
    tensors, hosts = _tensors(arguments), _hosts(arguments)
    assert all(isinstance(x, OnDevice) for x in tensors), "A kernel got a tensor on the host."

    def run():
        with np.errstate(all="ignore"):
            function(*hosts)

    with _disable_current_modes():
        if Graph.capturing:
            Graph.capturing.record(run, tensors, [x for x in tensors if 0 not in x.stride()])
        run()


@contextmanager
def simulation(compile_only=None):
    """With a list as `compile_only`, kernels are compiled into it instead of run."""

    def launcher(kernel, grid):
        def launch(*hosts, **options):
            result = kernel.run(*hosts, grid=grid, warmup=compile_only is not None, **options)
            if compile_only is not None:
                compile_only.append(result)

        return lambda *arguments, **options: opaque(lambda *x: launch(*x, **options), *arguments)

    resolve = devices.resolve
    cuda = {
        "CUDAGraph": Graph, "graph": lambda graph, **options: graph.capture(**options),
        "Stream": lambda _: next(_STREAMS), "current_stream": lambda: Stream.current,
        "stream": Stream.in_use, "device": nullcontext, "get_device_capability": lambda _: (9, 0),
        "mem_get_info": lambda _: (2**30, 2**30), "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
    }  # fmt: skip
    with ExitStack() as stack:
        for context in (
            patch.multiple(torch.cuda, **cuda),
            patch.object(torch.Tensor, "pin_memory", torch.Tensor.clone),
            patch.object(KernelInterface, "__getitem__", launcher),
            patch.object(devices, "resolve", lambda x: DEVICE if x == "cuda" else resolve(x)),
            _Constructors(),
            _Operations(),
        ):
            stack.enter_context(context)
        yield DEVICE
