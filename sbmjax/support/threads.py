"""Work in other threads: to use more cores, and to answer Ctrl-C while JAX compiles or computes."""

import contextvars
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import jax

_SECONDS_BETWEEN_LOOKS = 0.2  # on Windows, a wait with no limit cannot be interrupted either
_DECLINED = object()


def on_all_cores[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`work` on each item. A compiled loop of small operations keeps one core busy, so several can run at once."""
    if len(items := list(items)) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(os.process_cpu_count()) as threads:
        outcomes = [threads.submit(as_in_this_thread(partial(_finished, work, item))) for item in items]
    return [
        work(item) if one.result() is _DECLINED else one.result() for item, one in zip(items, outcomes, strict=True)
    ]


def in_pieces[Result](work: Callable[[slice], Result], length: int, piece: int) -> list[Result]:
    """NumPy's `work` on each piece of a range, on all cores. Its temporaries are then small enough for the cache."""
    pieces = [slice(first, min(first + piece, length)) for first in range(0, length, piece)]
    if len(pieces) < 2:
        return list(map(work, pieces))
    with ThreadPoolExecutor(os.process_cpu_count()) as threads:
        return list(threads.map(work, pieces))


def interruptibly[T](work: Callable[[threading.Event], T]) -> T:
    """Run `work` in another thread, and wait. On Ctrl-C its event is set, and it should stop when it next can."""
    abandoned = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        return work(abandoned)
    elsewhere, outcome = as_in_this_thread(partial(work, abandoned)), Future[Any]()

    def run() -> None:
        try:
            outcome.set_result(elsewhere())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        # No daemon: a process that exits under a running computation may crash before it has flushed its files.
        threading.Thread(target=run).start()
        while not wait([outcome], _SECONDS_BETWEEN_LOOKS).done:
            continue
    except BaseException:
        abandoned.set()
        raise
    return work(abandoned) if outcome.result() is _DECLINED else outcome.result()


def _finished[Item, Result](work: Callable[[Item], Result], item: Item) -> Result:
    return jax.block_until_ready(work(item))


def as_in_this_thread(work: Callable[[], Any]) -> Callable[[], Any]:
    """JAX's context managers hold for one thread. `enable_x64` is passed on; under any other, the work is declined."""
    settings = dict(jax.config.values)

    def run() -> Any:
        with jax.enable_x64(settings["jax_enable_x64"]):
            return work() if jax.config.values == settings else _DECLINED

    return partial(contextvars.copy_context().run, run)
