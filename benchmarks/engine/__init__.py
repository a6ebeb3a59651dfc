"""`evaluate`: scores an adapter on a benchmark and returns the result."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol

from benchmarks.adapter import Adapter
from benchmarks.engine.evaluator import Evaluator
from benchmarks.engine.options import Benchmark, Options
from benchmarks.execution.torch_state import preserve_random_state
from benchmarks.registry import ConfiguredAdapter, build_adapter
from benchmarks.results.result import Result
from datasets_build.utils.errors import InvalidArgumentError

__all__ = ["Evaluator", "Options", "evaluate"]


@dataclass(frozen=True, kw_only=True)
class _Keywords(Options):
    """`Options`, and the arguments for an adapter that is given by name."""

    backbone: str | None = None
    settings: Mapping[str, Any] | None = None


class _EvaluateFunction[**P](Protocol):
    def __call__(
        self, adapter: Adapter | ConfiguredAdapter | str, benchmark: Benchmark, *args: P.args, **kwargs: P.kwargs
    ) -> Result: ...


def _expand_keywords[**P](
    keywords_class: Callable[P, _Keywords],
) -> Callable[[Callable[..., Result]], _EvaluateFunction[P]]:
    """Replace a function's last parameter with the fields of `keywords_class`, for type checkers and for `help`."""

    def decorate(function: Callable[..., Result]) -> _EvaluateFunction[P]:
        """Wrap `function` so that it takes the fields of `keywords_class` as keywords."""

        @wraps(function)
        def wrapper(adapter: Any, benchmark: Benchmark, *args: P.args, **kwargs: P.kwargs) -> Result:
            return function(adapter, benchmark, keywords_class(*args, **kwargs))

        signature = inspect.signature(function)
        parameters = [*list(signature.parameters.values())[:-1], *inspect.signature(keywords_class).parameters.values()]
        vars(wrapper)["__signature__"] = signature.replace(parameters=parameters)
        return wrapper

    return decorate


@_expand_keywords(_Keywords)
def evaluate(adapter: Adapter | ConfiguredAdapter | str, benchmark: Benchmark, keywords: _Keywords) -> Result:
    """Score `adapter`, an object or a name, on one split of `benchmark`. The keywords are the command's options.

    It writes no result (see `Result.save`), and restores the caller's random state and the model's train mode.
    """
    settings = dict(keywords.settings or {})
    if keywords.backbone:
        settings["backbone"] = keywords.backbone
    if isinstance(adapter, str):
        with preserve_random_state():
            adapter = build_adapter(adapter, settings)
    elif settings:
        raise InvalidArgumentError("`backbone` and `settings` need an adapter's name. Pass them to its constructor.")
    configured = adapter if isinstance(adapter, ConfiguredAdapter) else ConfiguredAdapter(adapter)
    return Evaluator(configured, keywords).run(benchmark)
