"""The user's model on its device: tensors go in from the host, and what comes back is checked and cast."""

import contextlib
import random
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from collate_core.jobs.encoding.code import Code, blaming
from collate_core.spec import limits
from collate_core.spec.dtypes import SAFETENSORS_CODES
from collate_core.spec.errors import CollateError, UsageError
from collate_core.spec.manifest import RESERVED
from collate_core.spec.options import for_stream
from collate_core.spec.parsing import NAME

Named = Callable[[np.ndarray], str]  # says which samples are at these places of a batch
Output = tuple[str, tuple[int, ...], memoryview]  # a dtype, the shape of one sample, and the bytes of all


class Pending(NamedTuple):
    """A batch that the device may still be working on."""

    outputs: dict[str, torch.Tensor]  # these two are on the host
    finite: dict[str, torch.Tensor]  # of each floating output: for each sample, before the cast and after it
    copied: Any  # an event, on a GPU


class Model:
    def __init__(self, code: Code, device: str, dtypes: dict[str, str]) -> None:
        self._code, self._dtypes, self._device = code, dtypes, _checked(device)
        self.overlaps = self._device.type == "cuda"  # the host may go on while the device works
        self._copies = torch.cuda.Stream(self._device) if self.overlaps else None
        self._function: Callable[..., Any] | None = None

    @contextlib.contextmanager
    def running(self, threads: int, seed: int) -> Iterator[None]:
        """The calling program gets its threads, its device and its random generators back afterwards."""
        with contextlib.ExitStack() as stack:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            stack.enter_context(torch.random.fork_rng([self._device] if self.overlaps else []))
            if self.overlaps:
                stack.enter_context(torch.cuda.device(self._device))
            torch.set_num_threads(threads)
            if self._function is None:
                self._seed(seed)  # weights that start at random are then the same in every process
                self._function = self._load()
            yield

    def _load(self) -> Callable[..., Any]:
        load = self._code.imported()
        with blaming(self._code, lambda: "as it loaded the model"):
            function = load(self._device)
        if not callable(function):
            raise CollateError(
                f"{self._code} returned {type(function).__name__}",
                "return a function of the batch, as in lambda batch: {'features': model(batch['x'])}",
            )
        return function.eval() if isinstance(function, torch.nn.Module) else function

    def _seed(self, seed: int) -> None:
        # On the CPU alone, torch.manual_seed would queue a call for each kind of device, with a traceback.
        (torch.default_generator.manual_seed if self._device.type == "cpu" else torch.manual_seed)(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)

    def held(self, dtype: str, bits: np.ndarray) -> torch.Tensor:
        """A copy on the host, from which the device reads fastest."""
        values = torch.from_numpy(bits).view(getattr(torch, dtype))
        return torch.empty_like(values, pin_memory=self.overlaps).copy_(values)

    def start(self, tensors: dict[str, torch.Tensor], columns: dict[str, list], seed: int, named: Named) -> Pending:
        assert self._function is not None
        places = np.arange(len(tensors["start"]))
        with torch.inference_mode():
            with blaming(self._code, lambda: f"on {named(places)}"):
                self._seed(seed)
                returned = self._function(columns | self._moved(tensors))
            if fault := _fault(returned, len(places)):
                raise CollateError(f"{self._code} returned {fault[0]}, on {named(places)}", fault[1])
            with blaming(self._code, lambda: f"on {named(places)}"):
                return self._fetched(returned)

    def _moved(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        if self._copies is None:
            return {name: values.to(self._device) for name, values in tensors.items()}
        # On a stream of their own, while the batch before is still being computed.
        with torch.cuda.stream(self._copies):
            moved = {name: values.to(self._device, non_blocking=True) for name, values in tensors.items()}
        (stream := torch.cuda.current_stream()).wait_stream(self._copies)
        for values in moved.values():
            values.record_stream(stream)
        return moved

    def _fetched(self, returned: Mapping[str, torch.Tensor]) -> Pending:
        def on_host(values: torch.Tensor) -> torch.Tensor:
            out = torch.empty(values.shape, dtype=values.dtype, device="cpu", pin_memory=self.overlaps)
            # The event below does not wait for another GPU, such as one that holds a text encoder.
            return out.copy_(values, non_blocking=self.overlaps and values.device == self._device)

        outputs, finite = {}, {}
        for name, values in returned.items():
            stored = values
            if values.is_floating_point():
                if (dtype := for_stream(self._dtypes, name)) not in (None, "source"):
                    stored = values.to(getattr(torch, str(dtype)))
                peaks = [each.reshape(len(each), -1).abs().amax(1).isfinite() for each in (values, stored)]
                finite[name] = on_host(torch.stack(peaks))
            outputs[name] = on_host(stored)
        return Pending(outputs, finite, torch.cuda.current_stream().record_event() if self.overlaps else None)

    def finish(self, pending: Pending, sound: np.ndarray, named: Named) -> dict[str, Output]:
        """`sound` says which samples will be kept."""
        with blaming(self._code, lambda: f"on {named(np.arange(len(sound)))}"):
            if pending.copied is not None:
                pending.copied.synchronize()
        for name, finite in pending.finite.items():
            before, after = (np.flatnonzero(sound & ~flags) for flags in finite.numpy())
            if len(before):
                raise CollateError(
                    f"{self._code} returned NaN or infinity in {name}, on {named(before)}",
                    "check those inputs and their normalization; a model in float16 may need float32 or bfloat16",
                )
            if len(after):
                raise CollateError(
                    f"{name} has values that overflow {_dtype(pending.outputs[name])}, on {named(after)}",
                    "use a wider --dtype",
                )
        return {
            name: (_dtype(values), tuple(values.shape[1:]), values.view(-1).view(torch.uint8).numpy().data)
            for name, values in pending.outputs.items()
        }


def _dtype(values: torch.Tensor) -> str:
    return str(values.dtype).removeprefix("torch.")


def _checked(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).add(1).device if name != "meta" else torch.device("")
    except Exception as error:  # torch has a different kind for each way in which a device can be missing
        cause = str(error).strip().partition("\n")[0][:200]
        raise UsageError(f"torch cannot use --device {name}: {cause}", "name another, such as cpu") from None


def _fault(returned: object, count: int) -> tuple[str, str] | None:
    """What is wrong with the model's answer, and the way out."""
    if not isinstance(returned, Mapping) or not returned:
        found = "an empty dict" if isinstance(returned, Mapping) else type(returned).__name__
        return found, "return a dict of tensors, as in {'features': model(batch['x'])}"
    for name, values in returned.items():
        if not (isinstance(name, str) and re.fullmatch(NAME, name)) or name in RESERVED:
            return f"a tensor named {name!r}", f"use letters, digits and _, and none of {', '.join(RESERVED[:3])}"
        if not isinstance(values, torch.Tensor):
            return f"{name} as {type(values).__name__}", "return tensors alone; the pack keeps the list's columns"
        if _dtype(values) not in SAFETENSORS_CODES or values.is_nested or values.layout != torch.strided:
            return f"{name} as {_dtype(values)}, {values.layout}", "return dense tensors of real numbers"
        if values.shape[:1] != (count,):
            shape = tuple(values.shape)
            return f"{name} of shape {shape} for a batch of {count}", "the first axis must be the batch's: unflatten it"
        if not values.numel() or values.ndim > limits.AXES:
            return f"{name} of shape {tuple(values.shape)}", f"give it values, and at most {limits.AXES} axes"
    return None
