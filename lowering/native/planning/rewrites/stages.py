"""What the rewrites of stages share."""

from collections.abc import Callable, Sequence

from .....dialects.te.expr import Compute, Expr, FoldResult, Tensor, walk
from .....dialects.te.rewrite import Rewriter, Visit
from .....dialects.te.tensor import rebuild, redirect, schedule


def rewrite_each(
    outputs: Sequence[Tensor],
    keep: set[Tensor],
    rewrite: Callable[[Tensor], Tensor],
    visit: Visit = lambda node: node,
) -> list[Tensor]:
    """Replaces each stage, producers first, after passing its nodes through `visit`.

    What replaces a stage in `keep` joins it.
    """
    replaced: dict[Tensor, Tensor] = {}
    rewriter = Rewriter(visit=lambda node: visit(redirect(node, replaced)))
    for tensor in (each for each in schedule(outputs) if each.stage):
        stage = tensor.stage
        is_same = isinstance(stage, Compute) and rewriter(stage.body) is stage.body
        replaced[tensor] = rewrite(tensor if is_same else rebuild(tensor, rewriter, replaced))
        if tensor in keep:
            keep.add(replaced[tensor])
    return [replaced.get(output, output) for output in outputs]


def sole_fold(stage: Compute) -> FoldResult | None:
    folds = [each for each in walk([stage.body]) if isinstance(each, FoldResult)]
    return folds[0] if len(folds) == 1 else None


def replace_fold(tensor: Tensor, fold: FoldResult, value: Expr) -> Tensor:
    return rebuild(tensor, Rewriter(visit=lambda node: value if node is fold else node), {})
