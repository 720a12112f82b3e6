"""What a trace must do for itself before PyTorch 2.16."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch._functorch import eager_transforms


@contextlib.contextmanager
def _outside_inference_mode() -> Iterator[None]:
    records = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(records):
        yield


@contextlib.contextmanager
def _enter_transform(plain: Callable[[], Any]) -> Iterator[int]:
    with _outside_inference_mode(), plain() as level:
        yield level


def _differentiate(plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _outside_inference_mode():
        return plain(*args, **kwargs)


_REPAIRS: list[tuple[Any, str, Callable[..., Any]]] = [
    # In inference mode, torch.func's derivatives would be zeros.
    (eager_transforms, "grad_increment_nesting", _enter_transform),
    (eager_transforms, "jvp_increment_nesting", _enter_transform),
    (eager_transforms, "_autograd_grad", _differentiate),
    # Dynamo would skip for good each function that it meets in a trace, and that breaks eager's torch.cond.
    (eval_frame, "_callback_from_stance", lambda plain, callback: None),
]


def _on_thread(thread: int, repair: Any, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    return repair(plain, *args, **kwargs) if threading.get_ident() == thread else plain(*args, **kwargs)


@contextlib.contextmanager
def repairing_older_torch() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        for owner, name, repair in _REPAIRS if torch.__version__ < "2.16" else []:
            plain = getattr(owner, name)
            restore.callback(setattr, owner, name, plain)
            setattr(owner, name, functools.partial(_on_thread, threading.get_ident(), repair, plain))
        yield
