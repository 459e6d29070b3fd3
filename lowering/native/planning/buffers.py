"""Orders the stages among the effects, cuts each into nests, and gives each tensor a buffer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ....dialects.core.sizes import symbols_of
from ....dialects.core.types import Array
from ....dialects.te.expr import Load, Stage, Tensor, Unset, Update, load, loads
from ....dialects.te.recurrences import independent_loops
from ....dialects.te.templates import shared
from ....dialects.te.tensor import axes_over, compute, schedule
from ...stages.effects import Assign, Effect, Jump
from .index_splitting import cut
from .memory import Buffer, BufferView, place_in_target
from .nest import LoopNest, shape_of


@dataclass(frozen=True, eq=False)
class Group:
    """Nests that write disjoint parts of a tensor, and so need no barrier between them."""

    tensor: Tensor
    nests: Sequence[LoopNest]
    """The nests that all stages of one template share. They name the first such stage's tensors."""
    actual: Mapping[Tensor, Tensor]
    """This stage's own tensor for each tensor that the nests name."""

    @property
    def accessed(self) -> list[Tensor]:
        return [self.actual[each] for nest in self.nests for each in nest.tensors()]


class _Order:
    """Each stage is computed just before the first effect that needs it."""

    def __init__(self, effects: Sequence[Effect]) -> None:
        self.effects, self.places = effects, {each: at for at, each in enumerate(effects)}
        self.variables = {v for each in effects if isinstance(each, Assign) for v in each.variables}
        self.steps: list[Tensor | Effect] = []
        self.effect_of: dict[Tensor | Effect, Effect] = {}
        self.readers: defaultdict[Tensor, list[Tensor | Effect]] = defaultdict(list)
        stages = iter(schedule(tensor for effect in effects for tensor in effect.tensors))
        for effect in effects:
            for root in effect.tensors:
                while root not in self.effect_of:
                    tensor = next(stages)
                    self._add(tensor, tensor.reads, effect)
            self._add(effect, effect.tensors, effect)

    def _add(self, step: Tensor | Effect, reads: Sequence[Tensor], effect: Effect) -> None:
        self.steps.append(step)
        self.effect_of[step] = effect
        for each in reads:
            self.readers[each].append(step)

    def is_only_for(self, tensor: Tensor, effect: Effect) -> bool:
        """Whether a tensor is computed for an effect, and is of no use after it."""
        steps = (tensor, *self.readers[tensor])
        return tensor.has_stage and all(self.effect_of[each] is effect for each in steps)

    def can_hand_over(self, tensor: Tensor, effect: Effect) -> bool:
        """Whether a tensor is another variable, which is not read until it is next assigned."""
        if tensor not in self.variables or tensor in effect.written:
            return False
        reading = {self.effect_of[each] for each in self.readers[tensor]}
        pending, seen = [self.places[effect] + 1], set[int]()
        while pending:
            if (at := pending.pop()) in seen or at == len(self.effects):
                continue
            seen.add(at)
            if (following := self.effects[at]) in reading:
                return False
            if isinstance(following, Jump):
                pending.append(self.places[following.target])
            is_left = isinstance(following, Jump) and following.unless == 0
            if not is_left and tensor not in following.written:
                pending.append(at + 1)
        return True

    def updates_in_place(self, tensor: Tensor, variable: Tensor, effect: Effect) -> bool:
        """Whether a variable's next value is an update of it, and nothing else needs the old."""
        stage = tensor.stage if variable in tensor.reads else None
        if not isinstance(stage, Update) or stage.initial is not variable:
            return False
        others = [each for each in self.readers[variable] if self.effect_of[each] is effect]
        return others == [tensor] and not _reads_initial(stage)


def _reads_initial(stage: Update) -> bool:
    return any(each.tensor is stage.initial for each in loads(stage.expressions))


def _nests(tensor: Tensor) -> tuple[Stage, list[LoopNest], list[LoopNest]]:
    """The stage, the nests of its writes if it is an update, and the nests that fill its tensor."""
    if isinstance(stage := tensor.stage, Update):
        axes = axes_over(tensor.shape)
        independent = frozenset(axis for each in independent_loops(stage) for axis in each)
        writes = LoopNest(stage.axes, load(tensor, stage.indices), stage.value, True, independent)
        return stage, cut(writes), cut(LoopNest(axes, load(tensor, axes), stage.initial[axes]))
    assert stage is not None
    pieces = cut(LoopNest(stage.axes, load(tensor, stage.axes), stage.body))
    return stage, [], [each for each in pieces if not isinstance(each.value, Unset)]


def with_copies(effects: Sequence[Effect]) -> list[Effect]:
    """Copies any result, or next value of a variable, that has no memory of its own to hand on."""
    order, (*others, results) = _Order(effects), effects

    def owned(effect: Effect) -> Effect:
        own: dict[Tensor, None] = {}
        for tensor in effect.tensors:
            is_free = tensor.has_stage if effect is results else order.is_only_for(tensor, effect)
            is_free |= effect is not results and order.can_hand_over(tensor, effect)
            is_shared = not is_free or tensor in own
            own[compute(tensor.shape, tensor, "copy") if is_shared else tensor] = None
        return replace(effect, tensors=tuple(own))

    return [*(owned(e) if isinstance(e, Assign) else e for e in others), owned(results)]


def assign_buffers(
    inputs: Sequence[Tensor], effects: Sequence[Effect], constants: Mapping[Tensor, Array]
) -> tuple[dict[Tensor, BufferView], list[Group | Effect]]:
    order, new = _Order(effects), BufferView.of_new_buffer
    views = {tensor: new(tensor) for tensor in (*inputs, *effects[-1].tensors)}
    views |= {each: new(each, is_temporary=True) for effect in effects for each in effect.written}
    in_place: set[Tensor] = set()
    for effect in (each for each in effects if isinstance(each, Assign)):
        for tensor, variable in zip(effect.tensors, effect.variables):
            if order.updates_in_place(tensor, variable, effect):
                in_place.add(tensor)
                views[tensor] = views[variable]
            elif tensor not in order.variables:
                views[tensor] = new(tensor, is_temporary=True)
            views[tensor].buffer.is_swapped = views[variable].buffer.is_swapped = True
    for tensor in (each for each in order.steps if isinstance(each, Tensor)):
        is_exposed = any(isinstance(each, Effect) for each in order.readers[tensor])
        if tensor in constants:
            views[tensor] = new(tensor, constants[tensor].reshape(-1))
            views[tensor].buffer.is_exposed = is_exposed
        elif tensor not in views and is_exposed:
            views[tensor] = new(tensor, is_temporary=True)

    overwritten: set[Buffer] = set()

    def is_elided(nest: LoopNest, actual: Mapping[Tensor, Tensor]) -> bool:
        if not isinstance(nest.value, Load):
            return False
        source, target = actual[nest.value.tensor], actual[nest.target.tensor]
        if order.effect_of[source] is not (effect := order.effect_of[target]):
            return False  # The target's size may not be known yet.
        if views[target].buffer.is_swapped and not order.is_only_for(source, effect):
            return False
        # A reader may touch the start of an empty tensor, which must then lie inside its buffer.
        is_unsafe = views[target].buffer in overwritten or symbols_of(shape_of(source))
        if is_unsafe and len(order.readers[source]) > 1:
            return False
        return place_in_target(nest, source, target, views)

    def groups_of(tensor: Tensor) -> Iterator[Group]:
        """Yields the groups that compute a tensor, in reverse order."""
        if tensor not in views:
            views[tensor] = new(tensor, is_temporary=True)
        if not tensor.has_stage or 0 in tensor.spec.shape:
            return
        (stage, writes, pieces), actual = shared(_nests, tensor)
        must_copy = isinstance(stage, Update) and _reads_initial(stage)
        if isinstance(stage, Update):
            actual[stage.current] = tensor
            yield Group(tensor, writes, actual)
            overwritten.add(views[tensor].buffer)
        if tensor not in in_place:
            yield Group(
                tensor, [e for e in pieces if must_copy or not is_elided(e, actual)], actual
            )

    # Consumers go first, so that a producer can write straight into a concat's or a pad's buffer.
    groups: list[Group | Effect] = []
    for step in reversed(order.steps):
        groups += groups_of(step) if isinstance(step, Tensor) else [step]
    return views, groups[::-1]
