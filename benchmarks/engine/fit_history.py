"""Tracks the splits on which the engine fitted each live adapter, so that a later `evaluate` of it records them."""

import weakref
from collections.abc import Sequence

from datasets_build.schema import Split

# Indexed by `id`, since an adapter need not be hashable.
_splits_by_adapter_id: dict[int, tuple[Split, ...]] = {}
_retained_adapters: list[object] = []


def get_fitted_splits(adapter: object) -> tuple[Split, ...]:
    """Return the splits on which the engine has fitted `adapter`."""
    return _splits_by_adapter_id.get(id(adapter), ())


def record_fit(adapter: object, splits: Sequence[Split]) -> None:
    """Add `splits` to the history of `adapter`, until it is garbage-collected."""
    _splits_by_adapter_id[id(adapter)] = (*get_fitted_splits(adapter), *splits)
    if hasattr(adapter, "__weakref__"):
        weakref.finalize(adapter, _splits_by_adapter_id.pop, id(adapter), None)
    else:  # an instance of a class with slots is kept alive, so that its id is not reused
        _retained_adapters.append(adapter)
