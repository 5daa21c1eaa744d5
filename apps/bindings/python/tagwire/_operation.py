"""Waiting for an operation, in a thread or in asyncio."""
import asyncio
import contextlib
import os
from collections.abc import Coroutine, Generator
from typing import Any, Self, TypeVar

from tagwire import _core
from tagwire._errors import raise_for
from tagwire._values import Completion, completion_of, nanoseconds

# An event loop polls for up to this long at a time. A turn of the loop takes longer than a round trip.
SPIN_NS = 200_000
Result = TypeVar("Result")
Steps = Generator[Any, None, Result]


class Watch:
    """Has one event loop poll an endpoint, for as long as a task of that loop awaits one of its operations."""

    def __init__(self, core: _core.Endpoint, loop: asyncio.AbstractEventLoop, watches: "Watches") -> None:
        self.loop, self.watches, self.waiters = loop, watches, 0
        # The endpoint may close its own while the loop still has it.
        self.descriptor = os.fdopen(os.dup(core.descriptor()), "rb", buffering=0)
        loop.add_reader(self.descriptor, core.poll, SPIN_NS)
        watches[loop] = self

    def leave(self) -> None:
        self.waiters -= 1
        # A task usually awaits its next operation at once.
        if self.waiters == 0 and not self.loop.is_closed():
            self.loop.call_soon(self._end_if_idle)

    def _end_if_idle(self) -> None:
        if self.waiters == 0 and not self.descriptor.closed:
            del self.watches[self.loop]
            self.loop.remove_reader(self.descriptor)
            self.descriptor.close()


Watches = dict[asyncio.AbstractEventLoop, Watch]


def _cancel_later() -> None:
    """Repeats the present task's cancellation, unless a timeout that it leaves meanwhile takes that back."""
    task = asyncio.current_task()
    assert task

    def repeat(requests: int) -> None:
        if task and task.cancelling() >= requests and task.cancel():
            task.uncancel()

    task.get_loop().call_soon(repeat, max(task.cancelling(), 1))


class Operation(Coroutine[Any, None, Completion]):
    """Work that has been posted. Its endpoint holds its buffer until it ends, even if you drop this object."""
    __slots__ = ("_core", "_watches", "_posted", "_tasks")

    def __init__(self, core: _core.Endpoint, watches: Watches, posted: _core.Posted) -> None:
        self._core, self._watches, self._posted = core, watches, posted
        self._tasks: dict[object, Steps[Completion]] = {}

    @property
    def tag(self) -> int:
        """The tag of a target, or the key of a region: what the peer must name to use it."""
        return self._posted.tag

    def done(self) -> bool:
        """Whether it has ended, well or not. This never waits."""
        return self._core.wait(self._posted, 0)

    def wait(self, timeout: float | None = None) -> Completion:
        """Gives its completion, or raises its failure. After `TimeoutError` or Ctrl-C it is still running."""
        if not self._core.wait(self._posted, _core.FOREVER if timeout is None else nanoseconds(timeout)):
            raise TimeoutError(f"the operation is still running after {timeout} s; wait again, or cancel it")
        status, may_have_happened, fields = self._posted.outcome()
        done = completion_of(fields)
        if status != 0:
            raise_for(_core.status_name(status), _core.status_text(status), 0, done, may_have_happened)
        return done

    def cancel(self) -> bool:
        """Ends it, or revokes a target or region. False if it is too late, and `wait` then has the outcome."""
        return self._core.cancel(self._posted)

    def _until_ended(self) -> Steps[None]:
        loop = asyncio.get_running_loop()
        watch = self._watches.get(loop) or Watch(self._core, loop, self._watches)
        ended = loop.create_future()

        def wake() -> None:
            if asyncio._get_running_loop() is not loop:
                # The loop may have been closed.
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(wake)
            elif not ended.done():
                ended.set_result(None)

        self._posted.callbacks.append(wake)
        watch.waiters += 1
        try:
            self._core.poll(SPIN_NS if watch.waiters == 1 else 0)
            if not self._posted.ended:
                yield from ended
        finally:
            watch.leave()

    def _awaited(self, thrown: BaseException | None = None) -> Steps[Completion]:
        try:
            if thrown:
                raise thrown
            if not self._posted.ended:
                yield from self._until_ended()
        except asyncio.CancelledError:
            if self.cancel():
                raise
            # It may have taken a message, which the task must see. So the task is cancelled at its next await.
            if not self._posted.ended:
                yield from self._until_ended()
            _cancel_later()
        return self.wait()

    def __await__(self) -> Steps[Completion]:
        """Cancelling the task cancels the operation. If it is too late for that, the task gets its outcome first."""
        return self._awaited()

    # These three make it a coroutine. asyncio would otherwise wrap it in one, which hides a cancellation that comes
    # before the task's first step.
    def send(self, value: None) -> Any:
        return self._step(None)

    def throw(self, kind: Any, value: Any = None, traceback: Any = None) -> Any:
        return self._step(value or kind)

    def close(self) -> None:
        self.cancel()

    def _step(self, thrown: BaseException | None) -> Any:
        task = asyncio.current_task()
        steps = self._tasks.pop(task, None)
        if steps is None:
            steps, thrown = self._awaited(thrown), None
        future = steps.throw(thrown) if thrown else next(steps)
        self._tasks[task] = steps
        return future

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        """Cancels it if it is still running, and waits until its buffer is yours again."""
        self.cancel()
        self._core.wait(self._posted, _core.FOREVER)
