"""What an operator can do next, and the command that does it."""

import shlex

from tollway.operations.json_body import Json


class Advice(Json):
    text: str
    command: str | None = None


def run(text: str, *words: object) -> Advice:
    """Returns advice whose command can be pasted into a shell as it is."""
    return Advice(text, shlex.join(["tollway", *map(str, words)]))
