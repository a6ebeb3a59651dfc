"""Finds an adapter by name, and builds it with the user's settings."""

import importlib.util
import inspect
import json
import sys
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from os import PathLike
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType, SimpleNamespace
from typing import Any, get_args, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from benchmarks.adapter import Adapter, AdapterError, CaptionChooser, DualEncoder, PairScorer
from benchmarks.execution.hooks import AdapterHooks
from benchmarks.execution.sources import SOURCE_ATTRIBUTE, compute_user_digest, is_built_in
from datasets_build.utils.errors import InvalidArgumentError, NotFoundError, convert_import_errors
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.packages import PACKAGES, add_import_directory

ENTRY_POINT_GROUP = "conceptbench.adapters"
BUILT_IN = {
    "clip": "baselines.adapters.clip:Clip",
    "slip": "baselines.adapters.clip:Slip",
    "finetuned-clip": "baselines.adapters.finetuned_clip:FinetunedClip",
    "relationclip": "baselines.adapters.relationclip:RelationClip",
    "relationclip-plus": "baselines.adapters.relationclip.plus:RelationClipPlus",
    "tree-as-text": "baselines.adapters.tree_as_text:TreeAsText",
    "clip-gcn": "baselines.adapters.clip_gcn:ClipGcn",
    "vqascore": "baselines.adapters.vqascore:VqaScore",
    "openai": "baselines.adapters.openai:OpenAiChat",
    "matching-head": "baselines.adapters.matching_head:MatchingHead",
    "random": "baselines.adapters.controls:Random",
    "text-only": "baselines.adapters.controls:TextOnly",
    "image-only": "baselines.adapters.controls:ImageOnly",
    "language-prior": "baselines.adapters.language_prior:LanguagePrior",
    "bag-of-words": "baselines.adapters.controls:BagOfWords",
}
SERVED = ("openai",)  # these send the images and the API key to a URL, so a leaderboard entry cannot use them
CONTROLS = ("random", "text-only", "image-only", "language-prior", "bag-of-words")

_adapter_directories: set[Path] = set()  # those of the adapter files that this process has loaded


@dataclass(frozen=True)
class ConfiguredAdapter:
    """An adapter, with the spec and settings that it was built from. `spec` is `None` for one made in memory."""

    adapter: Adapter
    spec: str | None = None
    explicit_settings: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # `explicit_settings`, converted, plus the defaults
    factory: Callable[..., Adapter] | None = None  # the class or function that `spec` names
    code_digest: str | None = field(init=False)  # a hash of its source files, unless it is built in

    def __post_init__(self) -> None:
        if isinstance(self.adapter, type) or not isinstance(self.adapter, DualEncoder | PairScorer | CaptionChooser):
            raise AdapterError(
                f"{self.spec or type(self.adapter).__name__} is not an adapter; expected an object with "
                "`encode_images` and `encode_captions`, with `score_pairs`, or with `choose_captions`."
            )
        adapter_class = type(self.adapter)
        is_registered = f"{adapter_class.__module__}:{adapter_class.__qualname__}" in BUILT_IN.values()
        is_unmodified = is_registered and self.factory in (None, adapter_class) and is_built_in(self.adapter)
        code_digest = None if is_unmodified else compute_user_digest(self.adapter, self.factory)
        object.__setattr__(self, "code_digest", code_digest)

    @property
    def name(self) -> str:
        """The adapter's `name`, or else that of its class."""
        return AdapterHooks.from_adapter(self.adapter).name

    @property
    def is_made_by_name(self) -> bool:
        """Whether it is a built-in adapter made from its name and plain settings, which no user code has modified."""
        is_plain = all(isinstance(value, str | int | float | PathLike | None) for value in self.settings.values())
        return self.spec in BUILT_IN and is_plain


def list_adapters() -> dict[str, str]:
    """Return the `module:CLASS` of each built-in adapter and each installed entry point, by name."""
    return {entry_point.name: entry_point.value for entry_point in entry_points(group=ENTRY_POINT_GROUP)} | BUILT_IN


def load_adapter_factory(spec: str) -> Callable[..., Adapter]:
    """Import the class or function that `spec` names: an adapter's name, `FILE.py:CLASS` or `module:CLASS`."""
    target = BUILT_IN.get(spec) or (spec if ":" in spec else list_adapters().get(spec))
    if target is None:
        raise NotFoundError(f"There is no adapter {spec!r}. Give FILE.py:CLASS, or: {', '.join(list_adapters())}.")
    location, _, attribute = target.rpartition(":")
    try:
        if location.endswith(".py"):
            module = _import_file(Path(location).expanduser())
        else:
            if ":" in spec:
                add_import_directory(Path())
            module = importlib.import_module(location)
        factory: Callable[..., Adapter] = getattr(module, attribute)
    except (OSError, ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise AdapterError(f"The adapter {spec} cannot be loaded: {error}") from error
    if not callable(factory):
        raise AdapterError(f"{spec} is not an adapter's class, nor a function that returns an adapter.")
    return factory


def get_adapter_parameters(spec: str) -> dict[str, inspect.Parameter]:
    """Return the settings of the adapter `spec`: the named parameters of its constructor."""
    return _get_named_parameters(load_adapter_factory(spec))


@convert_import_errors()
def build_adapter(spec: str, explicit_settings: Mapping[str, Any]) -> ConfiguredAdapter:
    """Create the adapter that `spec` names. Each of `explicit_settings` is converted to its parameter's type."""
    factory = load_adapter_factory(spec)
    parameters = _get_named_parameters(factory)
    if unknown_names := sorted(explicit_settings.keys() - parameters.keys()):
        raise InvalidArgumentError(
            f"{spec} has no setting {unknown_names[0]!r}. It has: {', '.join(parameters) or 'none'}."
        )
    settings = {name: parameter.default for name, parameter in parameters.items()}
    for name, value in explicit_settings.items():
        try:
            settings[name] = _convert_setting(value, parameters[name], factory)
        except ValidationError as error:
            raise InvalidArgumentError(f"{spec}: {name}={value}: {error.errors()[0]['msg']}.") from error
    if missing_names := [name for name, value in settings.items() if value is inspect.Parameter.empty]:
        raise InvalidArgumentError(f"{spec} needs --set {missing_names[0]}=VALUE.")
    return ConfiguredAdapter(factory(**settings), spec, explicit_settings, settings, factory)


def _import_file(path: Path) -> ModuleType:
    """Import the file `path` under a name that hashes its source, so that an edited file is imported again."""
    _add_adapter_directory(path.resolve().parent)
    source = path.read_bytes()
    name = f"adapter_{hash_json(path.resolve(), source)[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path.resolve())
        assert spec
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            code = compile(source, path.resolve(), "exec", dont_inherit=True)  # never from a .pyc, which may be stale
            vars(module)[SOURCE_ATTRIBUTE] = source
            exec(code, vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _add_adapter_directory(directory: Path) -> None:
    """Make the modules in `directory` importable, and unload those of equal name from other adapters' directories."""
    module_names = {module.name for module in iter_modules([str(directory)])} - set(PACKAGES)
    for name in module_names & sys.modules.keys():
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        source_directory = file.parent.parent if file.name == "__init__.py" else file.parent
        if source_directory in _adapter_directories - {directory}:
            for loaded_name in list(sys.modules):
                if loaded_name.partition(".")[0] == name:
                    del sys.modules[loaded_name]
    _adapter_directories.add(directory)
    add_import_directory(directory)


def _get_named_parameters(factory: Callable[..., Adapter]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `factory`, except `*args` and `**kwargs`."""
    parameters = inspect.signature(factory, annotation_format=Format.FORWARDREF).parameters
    variadic_kinds = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return {name: parameter for name, parameter in parameters.items() if parameter.kind not in variadic_kinds}


def _convert_setting(value: Any, parameter: inspect.Parameter, factory: Any) -> Any:
    """Convert `value` to the annotated type of `factory`'s `parameter`. Without a usable type, parse text as JSON."""
    if parameter.annotation is not parameter.empty:
        constructor = inspect.unwrap(factory.__init__ if inspect.isclass(factory) else factory)
        # Only this annotation is resolved, since that of another parameter may name a type that is not imported.
        annotated = SimpleNamespace(__annotations__={"value": parameter.annotation})
        with suppress(NameError, PydanticUserError):
            namespace = getattr(constructor, "__globals__", {})
            value_type = get_type_hints(annotated, namespace, include_extras=True)["value"]
            is_path_for_text = isinstance(value, PathLike) and str in (value_type, *get_args(value_type))
            return TypeAdapter(value_type).validate_python(str(value) if is_path_for_text else value)
    if isinstance(value, str) and not isinstance(parameter.default, str):
        with suppress(ValueError):
            return json.loads(value)
    return value
