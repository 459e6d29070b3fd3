"""Takes each `relax.schedule` from its op to a kernel, or says why it cannot."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.ir import Operation

from ....dialects.errors import Error, located
from ....passes.fusion_groups import SCHEDULE, is_fused
from ..planning.cpu import Cpu
from ..planning.nest import count
from .notation import PART, format_extent, format_lengths, format_schedule, split_words
from .overrides import override
from .plan import Kernel
from .schedule import steps_per_element

_NUMBER = "relax.schedule_number"


@dataclass(frozen=True, eq=False)
class _Request:
    op: Operation
    text: str

    @contextmanager
    def refusing(self, kernel: Kernel | None = None) -> Generator[None]:
        """Makes any error inside name the request that it is about."""
        with located(self.op):
            try:
                yield
            except Error as error:
                message = f'{self.op.name}: cannot follow {SCHEDULE} = "{self.text}": {error}'
                if kernel:
                    loops = format_lengths(kernel.nest, format_extent)
                    message += f" (the kernel {kernel.name} has the loops {loops})"
                raise Error(message) from None


class ScheduleRequests:
    """Numbers a module's requests before any pass runs, so that a lost one is noticed.

    A pass that replaces an op hands on its discardable attributes, and with them the number.
    """

    def __init__(self, module: Operation) -> None:
        self._texts: list[tuple[Operation, str]] = []
        self._addressed: defaultdict[tuple[Kernel | None, str], list[_Request]] = defaultdict(list)
        """The requests for each kernel, by the kernel's origin and role."""
        self._unmet: dict[_Request, None] = {}
        for op in module.walk():
            op.attributes.pop(_NUMBER, None)
            if is_fused(op) or (text := op.attributes.get(SCHEDULE)) is None:
                continue
            if not isinstance(text, StringAttr):
                with located(op):
                    raise Error(f"{op.name}: {SCHEDULE} must be a string, but is {text}")
            op.attributes[_NUMBER] = IntAttr(len(self._texts))
            self._texts.append((op, text.data))

    def __bool__(self) -> bool:
        return bool(self._texts)

    def address(self, kernels: Sequence[Kernel]) -> None:
        """Finds the origin that each request is for. Without a `part`, it is the op's first."""
        candidates: defaultdict[object, dict[str, Kernel]] = defaultdict(dict)
        for kernel, part in number_parts(kernels).items():
            for op in kernel.sources:
                candidates[op.attributes.get(_NUMBER)][str(part)] = kernel
        for number, (op, text) in enumerate(self._texts):
            for request in (_Request(op, each.strip()) for each in text.split(";")):
                with request.refusing():
                    if not (own := candidates[IntAttr(number)]):
                        raise Error("the op is optimised away, and is in no kernel")
                    label = split_words(request.text).get(PART, next(iter(own)))
                part, *role = label.partition(".")
                self._addressed[own.get(part), "".join(role)].append(request)
                self._unmet[request] = None

    def follow(self, kernel: Kernel, cpu: Cpu) -> Kernel:
        """The kernel, with the schedule that its requests ask for."""
        changed = kernel
        for request in self._addressed.get((kernel.origin, kernel.role), ()):
            self._unmet.pop(request, None)
            with request.refusing(kernel):
                words = split_words(request.text)
                schedule = override(kernel.schedule, words, kernel.nest, cpu)
                earlier, own = (
                    format_schedule(kernel.nest, e) for e in (changed.schedule, schedule)
                )
                if changed is not kernel and earlier != own:
                    raise Error(f'an op that it is fused with asks for "{earlier}"')
            changed = replace(kernel, schedule=schedule, asked={*changed.asked, *words})
        return changed

    def check_all_met(self) -> None:
        for request in self._unmet:
            with request.refusing():
                raise Error(f"the op has no kernel with that `{PART}`")


def number_parts(kernels: Sequence[Kernel]) -> dict[Kernel, int]:
    """The `part` of each kernel: its rank by work among the kernels of the same op."""
    parts: dict[Kernel, int] = {}
    following: dict[Operation, int] = {}
    for kernel in sorted(kernels, key=_work)[::-1]:
        parts[kernel] = max((following.get(op, 0) for op in kernel.sources), default=0)
        following.update(dict.fromkeys(kernel.sources, parts[kernel] + 1))
    return parts


def _work(kernel: Kernel) -> int:
    return count(kernel.nest.axes) * steps_per_element(kernel.nest)
