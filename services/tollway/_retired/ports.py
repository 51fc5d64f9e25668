import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any


class _ReleasedStore:
    """Today's `SagaStore`, served by one whose `tallies` also finishes releases."""

    def __init__(self, store: Any) -> None:
        self._store = store
        self.pool_summaries = store.tallies
        self.take_unpublished, self.forget_published = store.take_letters, store.forget_letters

    async def finish_releases(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def taking_released_stores(init: Callable[..., None]) -> Callable[..., None]:
    @wraps(init)
    def wrapper(self: object, store: object, *args: Any, **kwargs: Any) -> None:
        is_released = inspect.isfunction(inspect.getattr_static(store, "tallies", None))
        init(self, _ReleasedStore(store) if is_released else store, *args, **kwargs)

    return wrapper
