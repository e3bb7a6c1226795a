"""The story that the terminal, the Markdown and the page all tell: what to do with which runs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import takewhile

from dcell_audit.core.results import Results, RunResult
from dcell_audit.core.status import Status
from dcell_audit.engine.rules import AFFECTED_ORIGIN, DIVERGED
from dcell_audit.reports import proof, wording
from dcell_audit.reports.consequences import leak_is_the_only_doubt, only_leaked

_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z]|torch)")
_DECLARED = "declared-objective"


class Action(Enum):
    """What to do with a run, most urgent first: a title, the reason, and the tone to show it in."""

    RETRAIN = "Retrain", "Training optimised a faulty loss.", "fail"
    CORRECT = (
        "Keep, with corrected numbers",
        "The model is sound, but its logged training losses are too high.",
        "fail",
    )
    CHECK = "Check before use", "The records disagree, or training went wrong another way.", "fail"
    POLICY = "Short of the policy", "No fault was found, but your policy asks for more.", "fail"
    REPAIR = "Repair the files", "A file could not be read, so there is no verdict.", "undecided"
    SETTLE = (
        "Needs more evidence",
        "No fault was found, but a check is undecided or could not be done.",
        "undecided",
    )
    TRUSTED = "Passed without proof", "The policy lets these through undecided.", "undecided"
    FINE = "Fine", "The evidence rules the fault out.", "pass"
    SKIPPED = "Skipped", "Runs of other models, and runs that never trained.", "skipped"

    def __init__(self, title: str, reason: str, tone: str) -> None:
        self.title, self.reason, self.tone = title, reason, tone


@dataclass(frozen=True)
class Point:
    """One rule's findings on a group. The sentences that all its runs share are said once."""

    rule: str
    opening: str
    own: tuple[tuple[tuple[str, ...], str], ...]  # run ids, and what is said only of them
    closing: str
    advice: str

    def by_message(self, ids: Sequence[str]) -> Iterator[tuple[Sequence[str], str]]:
        """Each whole message, with the runs that it is about. `ids` are all the group's runs."""
        for own_ids, text in self.own or [(tuple(ids), "")]:
            yield own_ids, " ".join(filter(None, [self.opening, text, self.closing]))

    @property
    def gist(self) -> str:
        return _SENTENCE_END.split(self.opening)[0]


@dataclass(frozen=True)
class Group:
    """Runs with one verdict, reached in one way."""

    runs: tuple[RunResult, ...]  # costliest first

    @property
    def ids(self) -> list[str]:
        return [run.id for run in self.runs]

    @property
    def verdict(self) -> str:
        run = self.runs[0]
        objective, sources = wording.objective(run), proof.shown_by(run)
        said = [wording.status(run), objective and f"objective: {objective}"]
        return "; ".join(filter(None, [*said, sources and f"shown by {sources}"]))

    def points(self) -> Iterator[Point]:
        said: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for run in self.runs:
            for found in run.findings:
                said[found.rule, wording.advice(found)][found.message].append(run.id)
        for (rule, advice), messages in said.items():
            yield self._point(rule, advice, messages)

    def _point(self, rule: str, advice: str, messages: dict[str, list[str]]) -> Point:
        split = [_SENTENCE_END.split(message) for message in messages]
        opening = closing = list[str]()
        if len({run for ids in messages.values() for run in ids}) == len(self.runs):
            opening = _shared_start(split)
            closing = _shared_start([own[len(opening) :][::-1] for own in split])[::-1]
        rests = (" ".join(own[len(opening) : len(own) - len(closing)]) for own in split)
        own = [(tuple(ids), rest) for ids, rest in zip(messages.values(), rests, strict=True)]
        own = [(ids, rest) for ids, rest in own if rest]
        start = " ".join(opening)
        if len(self.runs) > 1:
            start = re.sub("^Its ", "Each one's ", re.sub("^It ", "Each ", start))
        return Point(rule, start, tuple(own), " ".join(closing), advice)


@dataclass(frozen=True)
class Section:
    action: Action
    runs: tuple[RunResult, ...]  # costliest first

    @property
    def ids(self) -> list[str]:
        return [run.id for run in self.runs]

    def groups(self) -> list[Group]:
        by_story = defaultdict(list)
        for run in self.runs:
            rule = run.findings[0].rule if run.findings else ""
            by_story[Group((run,)).verdict, rule, run.loss].append(run)
        return [Group(tuple(runs)) for runs in by_story.values()]


def sections(audit: Results) -> list[Section]:
    by_action = defaultdict(list)
    for run in sorted(audit.runs, key=lambda run: -(run.gpu_hours or 0)):
        by_action[action_for(run)].append(run)
    return [Section(action, tuple(by_action[action])) for action in Action if action in by_action]


def action_for(run: RunResult) -> Action:
    if run.status == Status.AFFECTED and only_leaked(run):
        return Action.CORRECT if leak_is_the_only_doubt(run) else Action.CHECK
    if run.status == Status.AFFECTED:
        return Action.RETRAIN
    if run.status == Status.UNREADABLE:
        return Action.REPAIR
    # No further evidence would clear a run that diverged or began from faulty weights.
    spoiled = any(found.rule in (DIVERGED.name, AFFECTED_ORIGIN.name) for found in run.findings)
    if run.status == Status.MISMATCH or spoiled:
        return Action.CHECK
    if run.status == Status.INCONCLUSIVE:
        return Action.TRUSTED if run.gate == "pass" else Action.SETTLE
    if run.gate != "pass":
        return Action.POLICY
    if run.status == Status.UNAFFECTED and any(f.rule == _DECLARED for f in run.findings):
        return Action.TRUSTED  # in a report of version 0.1, which passed a run on its config
    return Action.SKIPPED if run.status == Status.SKIPPED else Action.FINE


def _shared_start(lists: Sequence[list[str]]) -> list[str]:
    places = takewhile(lambda own: len(set(own)) == 1, zip(*lists, strict=False))
    return [own[0] for own in places]
