"""The object that the engine passes to an adapter's `setup`: the device, the precision and cached encoders."""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

lazy import torch

from benchmarks.adapter import Adapter, DualEncoder, EvaluationProtocol, PairScorer
from benchmarks.execution.batch_cache import CAPTION_KEYS, BatchCache
from benchmarks.execution.batching import BatchConfig, has_nvidia_gpu
from benchmarks.execution.cache_keys import compute_built_in_key, compute_user_key, declares_cache_key
from benchmarks.execution.cached_adapters import CachedEncoder
from benchmarks.execution.cached_scorer import CachedScorer
from benchmarks.execution.disk_cache import FORMAT, DiskCache
from benchmarks.execution.distributed import DistributedContext
from benchmarks.execution.hooks import AdapterHooks
from benchmarks.execution.invocation import ModelCaller
from benchmarks.execution.sources import is_built_in
from benchmarks.execution.torch_state import DeviceError, find_torch_modules, get_autocast_precision, use_eval_mode
from benchmarks.execution.usage import Usage
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.log import warn_once

__all__ = ["CachedEncoder", "Precision", "Runtime"]

type Precision = Literal["fp32", "bf16", "fp16"]


class Runtime:
    """Serves one adapter and its components on any number of benchmarks.

    Without a `cache_directory`, outputs are cached only in memory. `caches_built_ins` states that no user code has had
    access to the built-in objects, so that their cache keys are exact.
    """

    def __init__(
        self,
        cache_directory: str | Path | None = None,
        requested_device: str | None = None,
        precision: Precision = "fp32",
        batch_size: int | None = None,
        *,
        show_progress: bool = True,
        distributed: DistributedContext | None = None,
        caches_built_ins: bool = True,
        protocol: EvaluationProtocol = "score",
    ) -> None:
        if precision not in get_args(Precision.__value__):
            raise InvalidArgumentError(f"precision is {precision!r}; expected fp32, bf16 or fp16.")
        if protocol not in get_args(EvaluationProtocol.__value__):
            raise InvalidArgumentError(f"protocol is {protocol!r}; expected score or multiple-choice.")
        if batch_size is not None and batch_size < 1:
            raise InvalidArgumentError(f"batch_size is {batch_size}; expected 1 or more.")
        self.cache_directory = Path(cache_directory).expanduser() if cache_directory else None
        self.disk = DiskCache(self.cache_directory) if self.cache_directory else None
        self.requested_device = requested_device
        self.requested_precision = precision
        self.protocol = protocol
        self.batch_size = batch_size
        self.show_progress = show_progress
        self.distributed = distributed or DistributedContext()
        self.batch_config = BatchConfig.from_device(requested_device, self.distributed.world_size)
        self.caches_built_ins = caches_built_ins
        self.model_revisions: dict[str, str] = {}  # commit by Hub repository, filled by the code that downloads
        # These two are indexed by `id`, and hold the object so that its id is not reused.
        self._hooks: dict[int, tuple[object, AdapterHooks]] = {}
        self._cache_keys: dict[int, tuple[object, str | None]] = {}
        self._caches: dict[tuple[str, str | int], BatchCache] = {}

    @cached_property
    def precision(self) -> Precision:
        """The requested precision. An adapter that reads it must apply it, since the result then records it."""
        return self.requested_precision

    @cached_property
    def device(self) -> str:
        """The torch device. Reading it imports torch, so read it only when a model has to run."""
        return _select_device(self.requested_device, self.distributed)

    def get_applied_settings(self) -> tuple[str | None, str]:
        """Return `device` and `precision` if an adapter has read them, and otherwise `None` and "fp32"."""
        return vars(self).get("device"), vars(self).get("precision", "fp32")

    def get_usage(self) -> Usage:
        """Return the total usage of all caches since this runtime was created."""
        return sum((cache.usage for cache in tuple(self._caches.values())), Usage())

    def set_up_adapter(self, adapter: object) -> AdapterHooks:
        """Call the `setup` of `adapter` unless this runtime already has, and return its hooks."""
        if id(adapter) not in self._hooks:
            AdapterHooks.from_adapter(adapter).setup(self)
            self._hooks[id(adapter)] = adapter, AdapterHooks.from_adapter(adapter)  # `setup` may have added hooks
        return self._hooks[id(adapter)][1]

    def encoder(self, adapter: DualEncoder) -> CachedEncoder:
        """Set up the dual encoder `adapter`, and return a wrapper that caches its embeddings."""
        hooks = self.set_up_adapter(adapter)
        image_hooks = self.set_up_adapter(hooks.image_encoder)
        batch_size = self.batch_size or hooks.batch_size or self.batch_config.encoder_batch_size
        return CachedEncoder(adapter, hooks, image_hooks, batch_size, self.batch_config.worker_count, self.memo)

    def create_scorer(self, adapter: PairScorer) -> CachedScorer:
        """Set up the pair scorer `adapter`, and return a wrapper that caches its scores."""
        hooks = self.set_up_adapter(adapter)
        batch_size = self.batch_size or hooks.batch_size or self.batch_config.scorer_batch_size
        return CachedScorer(adapter, hooks, batch_size, self.memo)

    def memo(self, label: str, owner: object, format_item: Callable[[Any], str] = reprlib.repr) -> BatchCache:
        """Return the cache of the function `label` of `owner`, and create it on the first call.

        It uses the disk if `owner` has a cache key. `format_item` names an input in an error message.
        """
        cache_key = self._resolve_cache_key(owner)
        cache_id = label, cache_key or id(owner)
        if cache_id not in self._caches:
            calls_user_model = label != CAPTION_KEYS and not is_built_in(owner)
            caller = ModelCaller(label, owner if calls_user_model else None)
            file_name = cache_key and hash_json(FORMAT, cache_key, self.requested_precision)[:32]
            concurrency = getattr(owner, "concurrency", None) if is_built_in(owner) else None
            self._caches[cache_id] = BatchCache(label, self, file_name, caller, format_item, concurrency)
        return self._caches[cache_id]

    @contextmanager
    def prepare_scoring(self, adapter: Adapter) -> Iterator[None]:
        """Set up `adapter` and its encoders, compute their cache keys, and use eval mode for the block."""
        hooks = self.set_up_adapter(adapter)
        cache_key = self._resolve_cache_key(adapter)
        for role, component in {"image_encoder": hooks.image_encoder, "encoder": hooks.encoder}.items():
            if component is not None:
                self.set_up_adapter(component)
                self._resolve_cache_key(component, default=cache_key and hash_json(cache_key, role))
        if self.disk and cache_key is None and not declares_cache_key(adapter):
            _warn_not_cached(adapter)
        with use_eval_mode([] if is_built_in(adapter) else find_torch_modules(adapter)):
            yield

    def _resolve_cache_key(self, component: object, default: str | None = None) -> str | None:
        """Return the cache key of `component`, or `default` if it has none. The first call decides for this runtime."""
        if id(component) not in self._cache_keys:
            key = default
            if declares_cache_key(component):
                user_key = compute_user_key(component)
                key = user_key and hash_json(user_key, get_autocast_precision())
            elif is_built_in(component):
                built_in_key = compute_built_in_key(component)  # also raises if a shared model was modified
                key = built_in_key if self.caches_built_ins else default
            self._cache_keys[id(component)] = component, key
        return self._cache_keys[id(component)][1]


def _select_device(requested_device: str | None, distributed: DistributedContext) -> str:
    """Return `requested_device`, else an available accelerator, else the CPU. Raise `DeviceError` if it is unusable."""
    accelerators = (name for name in ("cuda", "xpu", "mps") if getattr(torch, name).is_available())
    device = requested_device or next(accelerators, "cpu")
    if device == "cpu" and not requested_device and has_nvidia_gpu():
        warn_once(
            f"Running on the CPU: torch {torch.__version__} cannot use this machine's GPU. "
            "Check that the driver and torch's build match, or pass --device cpu."
        )
    if device in ("cuda", "xpu") and distributed.world_size > 1:
        device = f"{device}:{distributed.local_rank}"
    create_tensor = torch.empty  # imports torch outside the `try`, so that an import error is not a device error
    try:
        create_tensor(0, device=device)
    except (RuntimeError, AssertionError) as error:
        reason = str(error).splitlines()[0]
        raise DeviceError(f"The device {device!r} cannot be used ({reason}). Try --device cpu.") from error
    return device


def _warn_not_cached(adapter: Any) -> None:
    """Log why the outputs of `adapter` are not cached on disk, unless it is a model in memory."""
    if not is_built_in(adapter):
        warn_once(
            f"{type(adapter).__name__} is not cached on disk, so a repeated or killed run starts again. To cache it, "
            "define `get_cache_key()` in that class, and return everything that its outputs depend on."
        )
    elif adapter.get_cache_fields() is not None:
        warn_once(f"{adapter.name} is not cached on disk, since it was given as an object. To cache it, give its name.")
