"""A cluster inside one process, whose ranks are threads that take turns."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from runners.comm.topology import Tensors, Topology, Wait

Result = TypeVar("Result")
Pause = Callable[[], Callable[[], None]]


class MismatchError(Exception):
    """A rank waits for something that no other sends."""


class _Mailbox:
    """The messages under way. Only the thread that holds `turn` runs."""

    def __init__(self, size: int, pause: Pause) -> None:
        self.turn, self.pause = threading.Condition(), pause
        self.queues: defaultdict[tuple[int, int], deque[Tensor]] = defaultdict(deque)
        self.running = set(range(size))
        self.awaited: dict[int, deque[Tensor]] = {}

    def is_stuck(self) -> bool:
        return all(rank in self.awaited and not self.awaited[rank] for rank in self.running)


class _Rank(Topology):
    def __init__(self, rank: int, size: int, mailbox: _Mailbox) -> None:
        super().__init__(rank, [1] * size, torch.device("cpu"))
        self._mailbox = mailbox

    def begin(self, sends: Tensors, receives: Tensors, lane: int = 0) -> Wait:
        mailbox = self._mailbox
        for peer, tensor in sends.items():
            if tensor.numel():
                mailbox.queues[self.rank, peer].append(tensor.detach().clone())

        def wait() -> None:
            for peer, tensor in receives.items():
                if tensor.numel():
                    arrived = self._next_of(mailbox.queues[peer, self.rank])
                    if (arrived.numel(), arrived.dtype) != (tensor.numel(), tensor.dtype):
                        raise MismatchError
                    tensor.copy_(arrived.view_as(tensor))

        return wait

    def _next_of(self, queue: deque[Tensor]) -> Tensor:
        mailbox = self._mailbox
        if not queue:
            mailbox.awaited[self.rank] = queue
            resume = mailbox.pause()
            mailbox.turn.notify_all()
            mailbox.turn.wait_for(lambda: queue or mailbox.is_stuck())
            resume()
            del mailbox.awaited[self.rank]
        if not queue:
            raise MismatchError
        return queue.popleft()


def run_ranks(size: int, work: Callable[[Topology], Result], pause: Pause) -> list[Result]:
    """Return `work(topology)` of `size` servers with a worker each, which only transfer tensors.

    A rank calls `pause` before it lets another run, and calls the result when it continues, so
    that it can save and restore global state. If ranks fail, the first real error is raised, and
    not the `MismatchError` that it caused on the others.
    """
    mailbox = _Mailbox(size, pause)

    def run(rank: int) -> Result:
        with mailbox.turn:
            try:
                return work(_Rank(rank, size, mailbox))
            finally:
                mailbox.running.remove(rank)
                mailbox.turn.notify_all()

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    for future in futures:
        if not isinstance(future.exception(), MismatchError):
            future.result()
    return [future.result() for future in futures]
