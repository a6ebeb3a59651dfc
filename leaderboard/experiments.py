"""Maps each value that the papers report to the model and benchmark that reproduce it."""

from dataclasses import dataclass, replace

from leaderboard.reported import ReportedValue, load_reported_values
from leaderboard.runs import Run

COCO_TRAIN = "coco-train"  # a dataset that the user builds from a table

# SLIP has no models with the paper's names.
_SLIP_BACKBONES = {"SLIP ViT-B-32": "slip:base", "SLIP ViT-L-14": "slip:large"}
_DEFAULT_SETTINGS = ("parse=false", "entities=all")


@dataclass(frozen=True)
class Model:
    """A built-in adapter on a backbone, with its non-default setting or its training."""

    adapter: str
    backbone: str | None
    setting: str | None = None  # KEY=VALUE, as `--set` takes it
    trained_on: str | None = None
    recipe: str | None = None

    @classmethod
    def from_run(cls, run: Run) -> Model:
        """Return the model that `run` evaluated."""
        assignments = (f"{name}={value}".lower() for name, value in run.settings.items())
        setting = " ".join(assignment for assignment in assignments if assignment not in _DEFAULT_SETTINGS) or None
        model = cls(run.adapter_name, run.result.adapter.backbone, setting)
        training = run.result.adapter.training
        return replace(model, trained_on=training.dataset, recipe=training.recipe) if training else model

    @property
    def label(self) -> str:
        details = self.setting or self.recipe
        return f"{self.adapter} {self.backbone}" + (f" ({details})" if details else "")

    @property
    def base(self) -> Model:
        """The unmodified backbone, against which a gain is measured."""
        return Model("slip" if self.is_slip else "clip", self.backbone)

    @property
    def is_slip(self) -> bool:
        return self.backbone in _SLIP_BACKBONES.values()


@dataclass(frozen=True)
class Experiment:
    """A model on a benchmark."""

    benchmark: str
    model: Model

    @classmethod
    def from_run(cls, run: Run) -> Experiment:
        """Return the experiment that `run` performed."""
        return cls(run.result.benchmark.name, Model.from_run(run))

    @classmethod
    def from_reported(cls, reported: ReportedValue) -> Experiment:
        """Return the experiment that reproduces the paper's value `reported`."""
        setting = None if reported.setting in _DEFAULT_SETTINGS or reported.adapter == "clip" else reported.setting
        model = Model(reported.adapter, _SLIP_BACKBONES.get(reported.backbone, reported.backbone), setting)
        if reported.adapter == "finetuned-clip":
            model = replace(model, trained_on="vg-mined", recipe="paper")
        elif reported.adapter in ("tree-as-text", "clip-gcn"):
            if reported.benchmark == "coco":
                model = replace(model, trained_on=COCO_TRAIN, recipe="paper,batch=16,epochs=10")
            else:
                model = replace(model, trained_on="lava", recipe="paper")
        return cls(reported.benchmark, model)

    @property
    def base(self) -> Experiment:
        """The unmodified backbone on the same benchmark."""
        return Experiment(self.benchmark, self.model.base)

    @property
    def datasets(self) -> set[str]:
        """The names of the datasets that it trains or evaluates on."""
        return {self.benchmark, self.model.trained_on or self.benchmark}


def list_experiments() -> list[Experiment]:
    """Return the distinct experiments behind all reported values."""
    return list(dict.fromkeys(map(Experiment.from_reported, load_reported_values())))
