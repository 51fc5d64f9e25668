"""An event loop whose time jumps to the next timer, and processes that can die or freeze on it."""

import asyncio
from collections import deque
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime, timedelta
from heapq import heappop, heappush
from itertools import count

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
# So many callbacks in one instant are a loop that spins.
MAX_CALLBACKS_PER_INSTANT = 50_000
CURRENT = ContextVar("process", default=None)


class _Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback, arguments, context):
        self.callback, self.arguments = callback, arguments
        self.context = copy_context() if context is None else context

    def cancel(self):
        self.callback = self.arguments = None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.stopped = False
        self._ready, self._timers, self._order = deque(), [], count()

    def time(self):
        return self.now

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(handle := _Handle(callback, arguments, context))
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        handle = _Handle(callback, arguments, context)
        heappush(self._timers, (when, next(self._order), handle))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None, **_):
        task = asyncio.Task(coroutine, loop=self, context=context)
        if process := CURRENT.get() if context is None else context.get(CURRENT):
            process.tasks.append(task)
        return task

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only the leavings of killed processes come here. `Process.spawn` reports the rest."""

    def wind_down(self):
        """Lets killed processes unwind, those that were frozen too."""
        self._ready.extend(h for *_, h in sorted(self._timers) if h.context.get(CURRENT))
        self.run(timers=False)

    def run(self, *, timers=True):
        ready, heap, callbacks = self._ready, self._timers, 0
        self.stopped = False
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            while not self.stopped and (ready or (timers and heap)):
                if ready:
                    handle = ready.popleft()
                else:
                    when, _, handle = heappop(heap)
                    if when > self.now and handle.callback is not None:
                        self.now, callbacks = when, 0
                if handle.callback is None:
                    continue
                process = handle.context.get(CURRENT)
                if process is not None and process.frozen_until > self.now:
                    heappush(heap, (process.frozen_until, next(self._order), handle))
                    continue
                if (callbacks := callbacks + 1) > MAX_CALLBACKS_PER_INSTANT:
                    raise RuntimeError(f"{process and process.name} spins at {self.now:.2f} s")
                handle.context.run(handle.callback, *handle.arguments)
        finally:
            asyncio._set_running_loop(outer)


class Process:
    """Every call that leaves a process passes `hop` both ways, and may meet its end there."""

    def __init__(self, sim, name, *, mortal=True):
        self.sim, self.name, self.mortal = sim, name, mortal
        self.tasks = []
        self.dead = False
        self.frozen_until = 0.0
        self.skew = sim.random.uniform(-8, 8) if mortal and sim.strikes("clock skew") else 0
        self.on_death = lambda: None
        self._context = copy_context()
        self._context.run(CURRENT.set, self)
        sim.processes.append(self)

    def clock(self):
        return EPOCH + timedelta(seconds=self.sim.loop.now + self.skew)

    def spawn(self, coroutine):
        task = self.sim.loop.create_task(coroutine, context=self._context.copy())
        task.add_done_callback(self._ended, context=self._context)

    def _ended(self, task):
        if not task.cancelled() and (error := task.exception()) and not self.dead:
            self.sim.fail("no task dies", f"{self.name}: {error!r}", error)

    def check_pulse(self):
        if self.dead:
            raise asyncio.CancelledError

    async def hop(self):
        self.check_pulse()
        sim = self.sim
        if (draw := sim.random.random()) < 0.2:
            await asyncio.sleep(draw * draw * 20)
        elif draw > 0.9 and self.mortal:
            if sim.strikes("crash", self.name):
                self.kill()
            elif sim.strikes("freeze", self.name):
                self.frozen_until = sim.loop.now + sim.random.choice((3, 15, 45, 130))
                await asyncio.sleep(0)
        self.check_pulse()

    def kill(self):
        """Its tasks unwind, but nothing that they do reaches the outside any more."""
        self.dead, self.frozen_until = True, 0.0
        for task in self.tasks:
            task.cancel()
        self.on_death()
