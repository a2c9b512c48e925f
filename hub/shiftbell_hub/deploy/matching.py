"""Which agents may run a schedule: those with its labels, and the features that it needs."""

from collections.abc import Iterable, Mapping, Set
from typing import Protocol

from shiftbell.schedule import Schedule
from shiftbell.wire.features import FEATURES, missing_features


class Candidate(Protocol):
    """An agent, whether from the store or on an open link."""

    @property
    def name(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, str]: ...
    @property
    def features(self) -> Set[str]: ...


def matches(schedule: Schedule, agent: Candidate) -> bool:
    if not schedule.requirements.items() <= agent.labels.items():
        return False
    return agent.features >= FEATURES or not missing_features(schedule, agent.features)


def why_unmatched(schedule: Schedule, agents: Iterable[Candidate]) -> str | None:
    """What stands in the way and what to do about it, or None if one of these agents matches."""
    agents = list(agents)
    if not agents:
        return "No agent has joined this environment."
    required = schedule.requirements.items()
    labelled = [agent for agent in agents if required <= agent.labels.items()]
    if not labelled:
        missing = [(k, v) for k, v in required if all(a.labels.get(k) != v for a in agents)]
        labels = [f"{key}={value}" for key, value in missing or required]
        what = "the label" if len(labels) == 1 else "the labels" if missing else "all the labels"
        options = " ".join(f"--label {label}" for label in labels)
        return f"No agent has {what} {', '.join(labels)}. Start one with {options}."
    if any(matches(schedule, agent) for agent in labelled):
        return None
    lacking = ", ".join(missing_features(schedule, labelled[0].features))
    return f"The agent {labelled[0].name} is too old for this schedule ({lacking}). Upgrade it."
