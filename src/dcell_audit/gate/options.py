"""A policy as the command's options, so that a report's command reproduces its gate."""

import re

from dcell_audit.core.errors import UsageError
from dcell_audit.gate.policy import RULES, SETTINGS, Acceptance, Policy
from dcell_audit.gate.policy_file import find_policy_file, load_policy

_ACCEPTANCE = re.compile(rf"(.+?):({'|'.join(RULES)}):(.+)", re.DOTALL)


def parse_acceptance(text: str) -> Acceptance:
    if not (match := _ACCEPTANCE.fullmatch(text)):
        raise UsageError(f"--accept takes RUN:RULE:REASON with a known rule, not {text!r}")
    return Acceptance(*match.groups())


def policy_words(policy: Policy) -> list[str]:
    """Its file, if it has one, and whatever differs from that."""
    file = policy.file
    base = load_policy(file) if file else Policy()
    words = option_words("policy", file) if file else ["--no-policy"] * _finds_a_policy()
    for name in SETTINGS:
        value, option = getattr(policy, name), name.replace("_", "-")
        if value == getattr(base, name):
            continue
        is_switch = isinstance(value, bool)
        words += (
            [f"--{'no-' * (not value)}{option}"] if is_switch else option_words(option, str(value))
        )
    stored = set(base.accept)
    for entry in (entry for entry in policy.accept if entry not in stored):
        words += option_words("accept", f"{entry.run}:{entry.rule}:{entry.reason}")
    return words


def option_words(option: str, value: str) -> list[str]:
    return [f"--{option}={value}"] if value.startswith("-") else [f"--{option}", value]


def _finds_a_policy() -> bool:
    try:
        return find_policy_file() is not None
    except UsageError:
        return True
