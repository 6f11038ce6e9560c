"""A snapshot as the bytes of a slot: a header, the tensors' bytes, and a pickle of the rest."""

from __future__ import annotations

import copyreg
import ctypes
import io
import math
import mmap
import os
import pickle
import struct
from collections.abc import Callable
from typing import Any

import torch

from .library import Slots, Snapshot

FORMAT = 1
HEADER = struct.Struct("<Q8sQQ")  # the format, the layout's id, and the pickle's offset and size
ALIGNMENT = 64
POPULATE_WRITE = 23  # MADV_POPULATE_WRITE, which Linux before 5.14 refuses
CHUNK_SIZE = 1 << 20  # is checked while it is still in the cache from its copy

# What is known of a tensor. A weight changes only in an update, and a constant is copied once into
# each slot. A buffer may change at any time, and may be a mask that holds infinities.
WEIGHT, CONSTANT, BUFFER, OTHER = range(4)

libc = ctypes.CDLL(None)


class Weights:
    """The large tensors of a snapshot. After `read` they are views of the slot."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.kinds: list[int] = []
        self.rows: list[tuple[Any, ...]] = []

    def add(self, tensor: Any, kind: int = WEIGHT) -> int:
        self.tensors.append(tensor)
        self.kinds.append(kind)
        return len(self.tensors) - 1

    def clone(self, at: int) -> Any:
        copy = torch.empty_like(self.tensors[at], device=self.rows[at][-1])
        if copy.is_cpu:
            populate(copy.data_ptr(), copy.numel() * copy.element_size())
        return copy.copy_(self.tensors[at])


def populate(address: int, size: int) -> None:
    """Gets new memory its pages in one call, which is faster than a fault for each."""
    if size >= 16 * mmap.PAGESIZE:
        start = address - address % mmap.PAGESIZE
        libc.madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(address + size - start), POPULATE_WRITE
        )


def slot_bytes(address: int, size: int) -> Any:
    return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)


def view(memory: Any, offset: int, dtype: str, shape: Any, stride: Any, _device: str) -> Any:
    kind = getattr(torch, dtype)
    size = torch.Size(shape).numel() * kind.itemsize
    return memory[offset : offset + size].view(kind).as_strided(shape, stride)


def is_finite(tensor: Any) -> bool:
    """A sum is the fastest test. The exact one is needed only if that has overflowed."""
    if tensor.dtype != torch.float16 and tensor.sum().isfinite():
        return True
    return all(bound.isfinite() for bound in torch.aminmax(tensor))


class Layout:
    """Where each tensor goes. Those that must be finite lie together, for each type."""

    def __init__(self, weights: Weights, key: object, masks: set[int]) -> None:
        self.key, self.id = key, os.urandom(8)
        groups: dict[Any, list[int]] = {}
        for at, (tensor, kind) in enumerate(zip(weights.tensors, weights.kinds)):
            checked = kind in (WEIGHT, BUFFER) and at not in masks and is_checkable(tensor)
            groups.setdefault(tensor.dtype if checked else None, []).append(at)
        rows = {}
        self.chunks: list[tuple[list[int], int, int, Any]] = []  # tensors, start, end, checked type
        self.size = ALIGNMENT
        for dtype, members in groups.items():
            start, chunk = self.size, []
            for at in members:
                tensor = weights.tensors[at]
                name = str(tensor.dtype).partition(".")[2]
                rows[at] = (
                    self.size,
                    name,
                    tuple(tensor.shape),
                    strides(tensor),
                    str(tensor.device),
                )
                self.size += -(-tensor.numel() * tensor.element_size() // ALIGNMENT) * ALIGNMENT
                chunk.append(at)
                if self.size - start >= CHUNK_SIZE or at == members[-1]:
                    self.chunks.append((chunk, start, self.size, dtype))
                    start, chunk = self.size, []
        self.rows = [rows[at] for at in range(len(rows))]
        self.pickled_rows = pickle.dumps(self.rows, 4)
        self.views: dict[int, tuple[list[Any], list[Any]]] = {}  # by the slot's address

    def views_in(self, address: int) -> tuple[list[Any], list[Any]]:
        """Of each tensor, and of each chunk that is checked."""
        if address not in self.views:
            memory = slot_bytes(address, self.size)
            chunks = [
                dtype and memory[start:end].view(dtype) for _, start, end, dtype in self.chunks
            ]
            self.views[address] = [view(memory, *row) for row in self.rows], chunks
        return self.views[address]


def strides(tensor: Any) -> tuple[int, ...]:
    """With no gaps, and in the tensor's own order of dimensions, such as channels last."""
    result, step = [0] * tensor.dim(), 1
    for dimension in sorted(range(tensor.dim() - 1, -1, -1), key=tensor.stride):
        result[dimension] = step
        step *= max(tensor.shape[dimension], 1)
    return tuple(tensor.stride() if tensor.is_contiguous() else result)


def is_checkable(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel())


def stored_tensor(at: int) -> Any:
    """Stands for a tensor in the pickle. `read` replaces it."""
    raise NotImplementedError(at)


def pickled(state: object, small: Weights) -> bytes:
    """Tensors go into `small`, since pickling one takes ten times as long as copying it."""

    def reduce(tensor: Any) -> Any:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
            return tensor.__reduce_ex__(4)
        return stored_tensor, (small.add(tensor, OTHER),)

    out = io.BytesIO()
    pickler = pickle.Pickler(out, 4)
    pickler.dispatch_table = {**copyreg.dispatch_table, torch.Tensor: reduce}
    pickler.dump(state)
    return out.getvalue()


class Packed:
    """A snapshot that has its slot. Its tensors have yet to be copied there."""

    def __init__(self, layout: Layout, address: int, weights: Weights, fresh: bool) -> None:
        self.layout, self.address = layout, address
        self.fresh = fresh  # the slot does not have this layout's constants yet
        self.sources, self.kinds = weights.tensors, weights.kinds
        self.targets, self.checked = layout.views_in(address)

    def is_wanted(self, at: int) -> bool:
        return self.fresh or self.kinds[at] != CONSTANT

    def copy_and_check(self) -> bool:
        """Returns whether it is finite."""
        sums = []
        with torch.no_grad():
            for (members, *_, dtype), chunk in zip(self.layout.chunks, self.checked):
                wanted = members if dtype else list(filter(self.is_wanted, members))
                if wanted:
                    targets = [self.targets[at] for at in wanted]
                    torch._foreach_copy_(targets, [self.sources[at] for at in wanted])
                if dtype:
                    sums.append(chunk.sum().item())
        return math.isfinite(sum(sums)) or self.is_finite()

    def is_finite(self) -> bool:
        return all(is_finite(chunk) for chunk in self.checked if chunk is not None)


class Packer:
    def __init__(self, slots: Slots) -> None:
        self.slots = slots
        self.layout: Layout | None = None
        self.masks: set[int] | None = None
        self.size = 0  # that is asked for. The slots move only when this grows
        self.on_move: Callable[[], None] = lambda: None

    def layout_of(self, weights: Weights) -> Layout:
        tensors, kinds = weights.tensors, weights.kinds
        if self.masks is None:
            self.masks = {
                at
                for at, tensor in enumerate(tensors)
                if kinds[at] == BUFFER and is_checkable(tensor) and not is_finite(tensor)
            }
        key = (
            kinds,
            [tensor.shape for tensor in tensors],
            [tensor.dtype for tensor in tensors],
            [tensor._version for tensor, kind in zip(tensors, kinds) if kind == CONSTANT],
        )
        if not self.layout or self.layout.key != key:
            self.layout = Layout(weights, key, self.masks)
        return self.layout

    def pack(self, state: object, weights: Weights) -> Packed | None:
        """None if no state is kept."""
        text = pickled(state, weights)
        layout = self.layout_of(weights)
        text = layout.pickled_rows + text
        if layout.size + len(text) > self.size:
            self.on_move()
            self.size = layout.size + 2 * len(text)
        address = self.slots.acquire(self.size)
        if not address:
            return None
        header = HEADER.pack(FORMAT, layout.id, layout.size, len(text))
        fresh = HEADER.unpack(ctypes.string_at(address, HEADER.size))[1] != layout.id
        if fresh:  # the gaps between tensors are checked too
            for (offset, *_), tensor in zip(layout.rows, weights.tensors):
                size = tensor.numel() * tensor.element_size()
                ctypes.memset(address + offset + size, 0, -size % ALIGNMENT)
        ctypes.memmove(address, header, HEADER.size)
        ctypes.memmove(address + layout.size, text, len(text))
        return Packed(layout, address, weights, fresh)


def read(snapshot: Snapshot) -> tuple[Any, Weights]:
    format_, _, offset, size = HEADER.unpack(ctypes.string_at(snapshot.data, HEADER.size))
    if format_ != FORMAT:
        raise ValueError("a newer release wrote it")
    text = io.BytesIO(ctypes.string_at(snapshot.data + offset, size))
    memory = slot_bytes(snapshot.data, offset)
    weights = Weights()
    weights.rows = pickle.load(text)
    weights.tensors = [view(memory, *row) for row in weights.rows]

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_tensor = (module, name) == (__name__, stored_tensor.__name__)
            return weights.clone if is_tensor else super().find_class(module, name)

    return Reader(text).load(), weights
