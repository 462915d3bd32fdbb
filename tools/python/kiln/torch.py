"""Kiln in PyTorch: the backend "kiln" of torch.compile, and kernels as operations."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._attention import attention
from ._backend import Fallback, backend, fallbacks, report
from ._backend.kernels import lower_as_kernel
from ._core import Kernel, Parameter, UserError
from ._types import framework_name

__all__ = ["Fallback", "attention", "backend", "custom_op", "fallbacks", "report"]


def custom_op(name: str, kernel: Kernel, allocate: Callable[..., Any] | None = None) -> Any:
    """Registers `kernel` as an operation such as "mylib::linear", and returns that.

    The operation takes the kernel's `In`, `InOut` and `Scalar` parameters, and returns a new tensor for
    each `Out`. That has its declared sizes, and its declared type or else the first tensor's. To choose
    otherwise, pass `allocate`, which takes the operation's arguments and returns its empty outputs.
    """
    kinds = [parameter.kind for parameter in kernel.parameters]
    given = [parameter for parameter in kernel.parameters if parameter.kind != "Out"]
    made = [parameter for parameter in kernel.parameters if parameter.kind == "Out"]
    if allocate is None and made and all(parameter.kind == "Scalar" for parameter in given):
        raise UserError(f"{kernel.name} has no input to take a device from; pass `allocate`")
    for parameter in made:
        if allocate is None and parameter.sizes is None:
            raise UserError(f"{kernel.name} declares no sizes for {parameter.name}; pass `allocate`")

    def complete(values: Sequence[Any]) -> list[Any]:
        # The dispatcher drops trailing arguments that have their default.
        return [*values, *(_default(parameter) for parameter in given[len(values) :])]

    def outputs_for(*values: Any) -> Any:
        if allocate is not None:
            return allocate(*complete(values))
        outputs = _declared_outputs(kernel, given, made, values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def launch(*values: Any) -> Any:
        result = outputs_for(*values)
        inputs, outputs = iter(complete(values)), iter([result] if len(made) == 1 else result or [])
        kernel(*(next(outputs if kind == "Out" else inputs) for kind in kinds))
        return result

    names = [_identifier(parameter, index) for index, parameter in enumerate(given)]
    mutated = [word for word, parameter in zip(names, given, strict=True) if parameter.kind == "InOut"]
    results = "Tensor" if len(made) == 1 else f"({', '.join(['Tensor'] * len(made))})"
    schema = f"({_signature(names, given)}) -> {results}"
    operation = torch.library.custom_op(name, launch, mutates_args=mutated, schema=schema)
    operation.register_fake(outputs_for)
    lower_as_kernel(name, kernel, complete, outputs_for)
    return operation


def _identifier(parameter: Parameter, index: int) -> str:
    word = parameter.name
    return word if word.isascii() and word.isidentifier() and not keyword.iskeyword(word) else f"_{index}"


def _is_integer(parameter: Parameter) -> bool:
    return "int" in (parameter.dtype or "")


def _default(parameter: Parameter) -> float | None:
    value = parameter.default
    return int(value) if value is not None and _is_integer(parameter) else value


def _signature(names: list[str], parameters: list[Parameter]) -> str:
    items = []
    for index, (name, parameter) in enumerate(zip(names, parameters, strict=True)):
        scalar = "SymInt" if _is_integer(parameter) else "float"
        kind = {"In": "Tensor", "InOut": f"Tensor(a{index}!)"}.get(parameter.kind, scalar)
        trailing = all(later.kind == "Scalar" and later.default is not None for later in parameters[index:])
        items.append(f"{kind} {name}={_default(parameter)!r}" if trailing else f"{kind} {name}")
    return ", ".join(items)


def _declared_outputs(
    kernel: Kernel, given: list[Parameter], made: list[Parameter], values: Sequence[Any]
) -> list[Any]:
    """Under torch.compile the sizes are symbolic, and stay so unless C++ must derive one."""
    tensors = [(p, value) for p, value in zip(given, values, strict=False) if p.kind != "Scalar"]
    sizes: dict[str, Any] = {}
    for parameter, tensor in tensors:
        if parameter.sizes is not None and len(parameter.sizes) != tensor.dim():
            raise UserError(
                f"{kernel.name}: {parameter.name} has rank {tensor.dim()}, not {len(parameter.sizes)}"
            )
        sizes = dict(zip(parameter.sizes or [], tensor.shape, strict=False)) | sizes

    def size_of(name: str) -> Any:
        whole, _, divisor = name.rpartition("/")
        if name in sizes or name.isdigit():
            return sizes[name] if name in sizes else int(name)
        if whole in sizes and divisor.isdigit():
            return (sizes[whole] + int(divisor) - 1) // int(divisor)
        derived = kernel.derive_sizes({known: int(size) for known, size in sizes.items()})
        if name not in derived:
            raise UserError(f"{kernel.name}: no input has the size {name}; pass `allocate` to custom_op")
        return derived[name]

    return [
        tensors[0][1].new_empty(
            [size_of(name) for name in parameter.sizes or []],
            dtype=getattr(torch, framework_name(parameter.dtype)) if parameter.dtype else None,
        )
        for parameter in made
    ]
