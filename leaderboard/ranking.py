"""Ranks results on one metric, and describes the lead."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from benchmarks.comparison.pairing import PairedDifference, PairedMetric, apply_holm_correction
from benchmarks.estimates import Estimate
from benchmarks.metrics.stats import CONFIDENCE_LEVEL, Floats, compute_mean_interval
from benchmarks.results.contamination import ContaminationLevel
from leaderboard.runs import Run, Section

MAX_NAMED_ENTRIES = 3  # per sentence; the rest are counted


@dataclass(frozen=True)
class LeaderboardEntry:
    """A run in one board."""

    run: Run
    key: str  # unique in the board, and URL-safe
    label: str
    index: int  # into the board's entries and paired metrics

    @property
    def marked_label(self) -> str:
        """The label, with the run's caveats in parentheses."""
        return f"{self.label} ({', '.join(map(str, self.run.caveats))})" if self.run.caveats else self.label


@dataclass(frozen=True)
class RankedEntry(LeaderboardEntry):
    """An entry with its score and rank on one metric. `rank` is `None` outside `Section.RANKED`."""

    score: Estimate  # a tie counts as wrong, except for a control
    tie_adjusted: Estimate  # ranks, differences and tests against chance use this
    rank: int | None
    difference: PairedDifference | None  # from the first leader. Its p-value is Holm-corrected only if there is a rank

    @property
    def has_visible_ties(self) -> bool:
        """Whether the tie adjustment changes the score by 0.05 points or more."""
        return abs(self.tie_adjusted.value - self.score.value) >= 0.0005

    @property
    def is_tied_with_leader(self) -> bool:
        """Whether it ranks below the leader, but the paired difference is not significant."""
        return bool(self.rank and self.rank > 1 and self.difference and not self.difference.significant)

    def format_score(self) -> str:
        """Return the score as a percentage, followed by the tie-adjusted score if that differs visibly."""
        suffix = f" ({self.tie_adjusted.value:.1%} tie-adjusted)" if self.has_visible_ties else ""
        return f"{self.score.value:.1%}{suffix}"


@dataclass(frozen=True, eq=False)
class Ranking:
    """The entries of a board on one metric, sorted by section and then by descending score."""

    entries: list[RankedEntry]
    chance: float | None
    sample_size: int  # rows or queries
    beats_chance: bool  # whether the leader's Bonferroni-corrected interval is above chance
    rule_scores: dict[str, Estimate] = field(default_factory=dict)  # of the dataset's shortcut rules

    @cached_property
    def ranked(self) -> list[RankedEntry]:
        """The entries that have a rank."""
        return [entry for entry in self.entries if entry.rank]

    @property
    def leader(self) -> RankedEntry | None:
        return next(iter(self.ranked), None)

    @cached_property
    def best_clean(self) -> list[RankedEntry]:
        """The highest-ranked entries whose training-data level is clean. There are several if they share a rank."""
        clean = [entry for entry in self.ranked if entry.run.contamination.level is ContaminationLevel.CLEAN]
        return [entry for entry in clean if entry.rank == clean[0].rank]

    @property
    def first_clean(self) -> RankedEntry | None:
        return next(iter(self.best_clean), None)

    @property
    def best_blind(self) -> RankedEntry | None:
        """The verified blind control with the highest score."""
        return next((entry for entry in self.entries if entry.run.is_blind and entry.run.verification), None)

    @property
    def blind_beats_chance(self) -> bool:
        """Whether the interval of `best_blind` is above chance."""
        control = self.best_blind
        return bool(control and self.chance is not None and control.tie_adjusted.low > self.chance)

    @property
    def blind_reaches_leader(self) -> bool:
        """Whether `best_blind` scores at least as high as every ranked entry."""
        control = self.best_blind
        return bool(control and self.leader and control.tie_adjusted.value >= self.leader.tie_adjusted.value)

    @property
    def unbeaten_rule(self) -> str | None:
        """The best shortcut rule, if the leader is above chance but its interval is not above that rule's score."""
        rule = max(self.rule_scores, key=lambda name: self.rule_scores[name].value, default=None)
        if not (rule and self.leader and self.beats_chance):
            return None
        return rule if self.leader.tie_adjusted.low <= self.rule_scores[rule].value else None

    @property
    def is_below_chance(self) -> bool:
        """Whether the interval of every ranked entry is below chance."""
        return bool(self.ranked) and all(entry.tie_adjusted.high < (self.chance or 0) for entry in self.ranked)

    @property
    def verdict(self) -> str:
        """A paragraph that names the leader and the best clean entry, and says whether the lead is significant."""
        if not self.ranked:
            return "No entry is ranked here yet."
        leaders = [entry for entry in self.ranked if entry.rank == 1]
        sentences = [*self._describe_lead(leaders), self._describe_best_clean(leaders)]
        if self.best_blind and self.blind_reaches_leader and (self.beats_chance or self.blind_beats_chance):
            sentences.append(f"But a blind control, {self.best_blind.label}, scores {self.best_blind.format_score()}.")
        if rule := self.unbeaten_rule:
            sentences.append(f"But a shortcut, “{rule}”, scores {self.rule_scores[rule].value:.1%}.")
        return " ".join(sentences)

    def _describe_lead(self, leaders: Sequence[RankedEntry]) -> Iterator[str]:
        """Yield the sentences that compare `leaders` with chance and with the other ranked entries."""
        names = _format_names(leaders, with_caveats=True)
        score = leaders[0].format_score()
        if not self.beats_chance:
            finding = "Every ranked entry is below" if self.is_below_chance else "No ranked entry is clearly above"
            yield f"{finding} chance, which is {self.chance or 0:.1%}. The best score is {score}, from {names}."
            if leaders[0].tie_adjusted.low > (self.chance or 0):
                yield f"The best of {len(self.ranked)} entries can get that by luck."
            return
        yield f"{names} {'leads' if len(leaders) == 1 else 'share the lead'} with {score}."
        if tied_entries := [entry for entry in self.ranked if entry.is_tied_with_leader]:
            yield f"The lead is not clear: a paired test cannot separate it from {_format_names(tied_entries)}."
        elif len(leaders) < len(self.ranked):
            yield "The lead is real: a paired test separates it from every other ranked entry."

    def _describe_best_clean(self, leaders: Sequence[RankedEntry]) -> str:
        """Return a sentence that names `best_clean`, or says that it equals `leaders`."""
        if not self.best_clean:
            return "No ranked entry has clean training data."
        subject = "entry is" if len(self.best_clean) == 1 else "entries are"
        if self.best_clean == leaders:
            return f"The top-ranked {subject} also the best clean {'one' if len(leaders) == 1 else 'ones'}."
        return f"The best clean {subject} {_format_names(self.best_clean)}, with {self.best_clean[0].format_score()}."


def rank_entries(
    entries: Sequence[LeaderboardEntry], scores: Sequence[Estimate], metric: PairedMetric, chance: float | None
) -> Ranking:
    """Rank the eligible `entries` by the tie-adjusted `metric`, and test the leader against `chance`.

    `scores` are the values to display. Holm's correction covers only the ranked entries, so no other entry can change
    a p-value.
    """
    tie_adjusted = [estimate_mean(values, metric) for values in metric.values]
    # Equal scores can differ in the last bit when their rows were summed in another order.
    means = [round(estimate.value, 12) for estimate in tie_adjusted]
    ordered = sorted(entries, key=lambda entry: (entry.run.section, -means[entry.index], len(entry.label), entry.label))
    ranked_indices = [entry.index for entry in ordered if entry.run.section is Section.RANKED]
    differences: dict[int, PairedDifference] = {}
    beats_chance = False
    if ranked_indices:
        leader_index, *challenger_indices = ranked_indices
        families = [challenger_indices, *([entry.index] for entry in ordered if entry.index not in ranked_indices)]
        for family in filter(None, families):
            uncorrected = {index: metric.compute_difference(index, leader_index) for index in family}
            differences |= apply_holm_correction(uncorrected)
        bonferroni_level = 1 - (1 - CONFIDENCE_LEVEL) / len(ranked_indices)
        leader_estimate = estimate_mean(metric.values[leader_index], metric, bonferroni_level)
        beats_chance = leader_estimate.low > (chance or 0)
    ranks = {index: 1 + sum(means[other] > means[index] for other in ranked_indices) for index in ranked_indices}
    ranked_entries = [
        RankedEntry(
            **vars(entry),
            score=scores[entry.index],
            tie_adjusted=tie_adjusted[entry.index],
            rank=ranks.get(entry.index),
            difference=differences.get(entry.index),
        )
        for entry in ordered
    ]
    return Ranking(ranked_entries, chance, metric.clusters.row_count, beats_chance)


def estimate_mean(values: Floats, metric: PairedMetric, level: float = CONFIDENCE_LEVEL) -> Estimate:
    """Return the mean of `values` and its interval at `level`, under the weights and clusters of `metric`."""
    mean, low, high = compute_mean_interval(values, metric.clusters, metric.weights, level)
    return Estimate(value=mean, low=low, high=high)


def _format_names(entries: Sequence[RankedEntry], with_caveats: bool = False) -> str:
    """Join the labels of `entries` into a phrase. With `with_caveats`, caveats that all share appear once."""
    caveats = entries[0].run.caveats
    if with_caveats and caveats and len(entries) > 1 and all(entry.run.caveats == caveats for entry in entries):
        return f"{_format_names(entries)} (each: {', '.join(map(str, caveats))})"
    names = [entry.marked_label if with_caveats else entry.label for entry in entries]
    if len(names) > MAX_NAMED_ENTRIES:
        names[MAX_NAMED_ENTRIES - 1 :] = [f"{len(names) - MAX_NAMED_ENTRIES + 1} others"]
    if len(names) > 1 and any("," in entry.label for entry in entries[: len(names)]):
        return "; ".join([*names[:-1], f"and {names[-1]}"])
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
