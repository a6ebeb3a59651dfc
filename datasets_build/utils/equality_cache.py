"""A cache for keys that hold whole columns."""

from collections.abc import Callable


class EqualityCache[T]:
    """Memoizes values by keys that are compared and not hashed, which takes constant time for a shared column.

    A lookup compares its key with every stored one, so the cache suits a few distinct keys.
    """

    def __init__(self) -> None:
        self._items: list[tuple[object, T]] = []

    def get_or_compute(self, key: object, compute: Callable[[], T]) -> T:
        """Return the value stored for a key that equals `key`, or else store and return `compute()`."""
        for stored_key, value in self._items:
            if stored_key == key:
                return value
        value = compute()
        self._items.append((key, value))
        return value
