"""What the prelude asks of the evaluator. `frontend/library/` implements those that are only declared here."""

from __future__ import annotations

from typing import Any

from ..frontend.model import types as t
from ..frontend.model.registry import Intrinsic


def operator(name: str, gives: t.Type | None = None, may_raise: bool = False) -> Any:
    """A function that emits one operator of the IR."""
    return Intrinsic(lambda ev, *values: (ev.emit if may_raise else ev.query)(name, *values, gives=gives))


def _declared() -> Any:
    def compiled_only(*arguments: Any) -> Any:
        raise RuntimeError("this function exists only in compiled code")

    return compiled_only


past_limit = Intrinsic(lambda ev, message: ev.throw_past_handlers(message, NotImplementedError))
is_known = _declared()  # (value): whether it is static, all the way through
natively = _declared()  # (function, *known arguments)
at_run_time = _declared()  # (container): moves it there
keys_of = _declared()  # (dict or set): a tuple
is_set_of_texts = _declared()  # (value): a run-time set, whose order in Python changes from process to process
end_key = _declared()  # (dict that is not empty, is_last)
copy_entries = _declared()  # (target, source)
stacks_of = _declared()  # (deque that a module holds): two lists of the program's own, which start with its items
sort_by = _declared()  # (list, keys, reverse)
extreme_of_numbers = _declared()  # ("min" or "max", a, b)
pattern_tables = _declared()  # (compiled regular expression)
write = _declared()  # (text)
for_message = _declared()  # (value): what a log record can carry of it
identify_logger = _declared()  # (logger): None if its name is enough
warn = _declared()  # (message, category, stacklevel)
limit = _declared()  # ("finfo" or "iinfo", dtype, field)
from_data = _declared()  # (data, dtype, device, copy)
overriders_among = _declared()  # (tuple): its items, and theirs, that have a `__torch_function__`
plain_tensor = _declared()  # (instance of a subclass of Tensor)
with_class = _declared()  # (plain tensor, subclass of Tensor)
was_given = _declared()  # (result, argument): whether they are one variable
torch_dtype = _declared()  # (what NumPy takes for a dtype)
new_key = _declared()  # (table): a number that no hook has yet
gradients = _declared()  # (outputs, inputs, grad_outputs, retain_graph, create_graph, allow_unused)
register_hook = _declared()  # (tensor, hook)
attach_backward = _declared()  # (name, inputs, outputs, saved, (dirty, constant, materialize), backward)
run_checkpointed = _declared()  # (body, tensors, preserve_rng_state, early_stop)
suspend = _declared()  # (item): hands it to the caller, and gives what that sends
check_sent = _declared()  # (what was sent)
advance = _declared()  # (generator, what was sent): as `send`, but one that has not begun gets None
call_linked = _declared()  # (compiled method, *arguments, **keywords)
read_linked = _declared()  # (program, slot)
is_absent_in_linked = _declared()  # (program, slot)
write_linked = _declared()  # (program, slot, value)


class Limits:
    """`torch.finfo` or `torch.iinfo` of a dtype that is known only at run time."""

    def __init__(self, family: str, dtype: Any) -> None:
        self._family, self._dtype = family, dtype

    def __getattr__(self, name: str) -> Any:
        return limit(self._family, self._dtype, name)


class LocalNames:
    """The `__dict__` of a `threading.local`, of which a program can read one name at a time."""

    def __init__(self, local: Any) -> None:
        self._local = local

    def get(self, name: str, default: Any = None) -> Any:
        if hasattr(type(self._local), name) or hasattr(type(self._local), "__getattr__"):
            unsupported("this entry of a thread-local's `__dict__` cannot be told from its class's attribute")
        return getattr(self._local, name, default)

    def __len__(self) -> int:
        return unsupported("the `__dict__` of a thread-local object supports only `get`")

    __iter__ = __getitem__ = __setitem__ = __contains__ = lambda self, *arguments: len(self)

    def __eq__(self, other: object) -> bool:
        return bool(len(self))


class Token:
    """What `ContextVar.set` gives."""


class _GradFn:
    """`tensor.grad_fn` where there is one. It can be tested, and no more."""

    def __repr__(self) -> str:
        return unsupported("a `grad_fn` cannot be shown")


def _refuse(ev: Any, reason: str) -> None:
    raise ev.error(reason)


unsupported = Intrinsic(_refuse)
GRAD_FN = _GradFn()
