"""Scores the rules that choose the agent of a role probe by size or by age, given the annotated boxes and nouns."""

from collections.abc import Sequence

lazy import numpy as np
lazy from numpy.typing import NDArray

from datasets_build.schema import Row, Split
from datasets_build.schema.manifest import Balance
from datasets_build.utils.balance import compute_balance_weights
from datasets_build.utils.record import Record

# The column that decides each rule, and its accuracy by value. With any other value, the rule guesses.
RULES = {
    "the larger one acts": ("agent_size", {"larger": 1.0, "smaller": 0.0}),
    "the older one acts": ("ages", {"older-agent": 1.0, "younger-agent": 0.0}),
}


class RuleScore(Record):
    """The accuracy of a rule with the headline's row weights, and with equal weights."""

    split: str
    rule: str
    accuracy: float
    unweighted_accuracy: float


def compute_row_weights(rows: Sequence[Row], balance: Balance | None) -> NDArray[np.float64]:
    """Return the weight of each of `rows` in the headline metric of a dataset with this `balance`.

    As in scoring, weights are equal if no stratum has both levels.
    """
    if balance:
        strata = [row.extra.get(balance.stratum) for row in rows]
        base_weights = [float(str(row.extra[balance.weight])) for row in rows if balance.weight]
        weights = compute_balance_weights(strata, [row.extra.get(balance.level) for row in rows], base_weights)
        if weights.any():
            return weights
    return np.ones(len(rows))


def compute_rule_credits(rows: Sequence[Row], rule: str) -> NDArray[np.float64]:
    """Return the expected accuracy of `rule`, a key of `RULES`, on each of `rows`."""
    column, _ = RULES[rule]
    return get_rule_credits(rule, [str(row.extra.get(column)) for row in rows])


def get_rule_credits(rule: str, labels: Sequence[str]) -> NDArray[np.float64]:
    """Return the expected accuracy of `rule` for each of `labels`, which are values of the column that decides it."""
    _, credit_by_value = RULES[rule]
    return np.array([credit_by_value.get(label, 0.5) for label in labels])


def score_role_rules(split: Split) -> list[RuleScore]:
    """Return the score of each rule on `split`, or none unless it is a role probe with an action."""
    design = split.info.design
    columns = {column for column, _ in RULES.values()}
    if not design or not all(row.captions[0].triplet and columns <= row.extra.keys() for row in split.rows):
        return []
    weights = compute_row_weights(split.rows, design.balance)
    scores = []
    for rule in RULES:
        credits = compute_rule_credits(split.rows, rule)
        accuracy = round(float(np.average(credits, weights=weights)), 12)
        scores.append(RuleScore(split=split.name, rule=rule, accuracy=accuracy, unweighted_accuracy=credits.mean()))
    return scores
