"""Answering Ctrl-C while JAX compiles or computes, neither of which Python can interrupt."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import jax

_SECONDS_BETWEEN_LOOKS = 0.2  # on Windows, a wait with no limit cannot be interrupted either
_DECLINED = object()


def interruptibly[T](work: Callable[[threading.Event], T]) -> T:
    """Run `work` in another thread, and wait. On Ctrl-C its event is set, and it should stop when it next can."""
    abandoned = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        return work(abandoned)
    settings, outcome = dict(jax.config.values), Future[Any]()

    def run() -> None:
        try:
            with jax.enable_x64(settings["jax_enable_x64"]):
                # JAX's context managers hold for one thread. Under any other, the work stays with the caller.
                outcome.set_result(work(abandoned) if jax.config.values == settings else _DECLINED)
        except BaseException as error:
            outcome.set_exception(error)

    try:
        # No daemon: a process that exits under a running computation may crash before it has flushed its files.
        threading.Thread(target=run, context=contextvars.copy_context()).start()
        while not wait([outcome], _SECONDS_BETWEEN_LOOKS).done:
            continue
    except BaseException:
        abandoned.set()
        raise
    return work(abandoned) if outcome.result() is _DECLINED else outcome.result()
