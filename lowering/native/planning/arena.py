"""Places the temporaries, so that those with disjoint live ranges share memory.

One of known size has a fixed offset. One of open size has a *bin*: a part of the arena that grows
to the most that any call has needed of it. Bins grow one by one, so a size may depend on the data.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ....dialects.core.sizes import typical
from ...upstream.placement import Lifetime, extent, first_fit
from .memory import Buffer, whole_lines


@dataclass
class Arena:
    offsets: dict[Buffer, int] = field(default_factory=dict[Buffer, int])
    nbytes: int = 0
    """The size of the arena, without the bins."""
    bins: dict[Buffer, int] = field(default_factory=dict[Buffer, int])
    owners: dict[Buffer, Buffer] = field(default_factory=dict[Buffer, Buffer])
    """Each temporary itself, or the one whose memory it takes over from a donor."""

    @staticmethod
    def plan(
        steps: Sequence[Iterable[Buffer]], donors: Mapping[Buffer, Sequence[Buffer]], guard: int = 0
    ) -> Arena:
        """`steps` lists the buffers in use at each point in time.

        A buffer takes the memory of one of its `donors`, if that is last used where the buffer is
        first. With a `guard`, that many bytes stay free around buffers, and no other is reused.
        """
        last = {buffer: time for time, buffers in enumerate(steps) for buffer in buffers}
        arena, live, fixed = Arena(), list[Buffer](), dict[Buffer, Lifetime]()
        bin_bytes, owners = list[int](), arena.owners
        for time, buffers in enumerate(steps):
            live = [each for each in live if guard or each.is_swapped or last[each] >= time]
            for buffer in buffers:
                if not buffer.is_temporary or buffer in owners:
                    continue
                spent = (e for e in donors.get(buffer, ()) if last[e] == time and e in owners)
                donor = next(spent, None)
                owner = owners[buffer] = owners[donor] if donor else buffer
                if isinstance(buffer.length, int) and not buffer.is_swapped:
                    room = whole_lines(typical(buffer.nbytes)) + guard
                    start = fixed[owner].first if donor else time
                    fixed[owner] = Lifetime(room, start, len(steps) if guard else last[buffer])
                elif donor:
                    arena.bins[buffer] = arena.bins[donor]
                    live.append(buffer)
                else:
                    arena._nearest_bin(buffer, live, bin_bytes)
                    live.append(buffer)
        placed = first_fit(list(fixed.values()))
        arena.offsets = {
            b: guard + placed[fixed[each]] for b, each in owners.items() if each in fixed
        }
        arena.nbytes = guard + extent(placed)
        return arena

    def _nearest_bin(self, buffer: Buffer, live: Sequence[Buffer], bin_bytes: list[int]) -> None:
        """Takes the free bin whose typical size is nearest."""
        needed, taken = typical(buffer.nbytes), {self.bins.get(each) for each in live}
        free = [n for n in range(len(bin_bytes)) if n not in taken and not buffer.is_swapped]
        chosen = min(free, key=lambda n: abs(bin_bytes[n] - needed), default=len(bin_bytes))
        bin_bytes[chosen : chosen + 1] = [max([needed, *bin_bytes[chosen : chosen + 1]])]
        self.bins[buffer] = chosen
