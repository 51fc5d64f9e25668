"""The one way in which the devnet says that it cannot go on."""


class DevnetError(Exception):
    """The message is for a person: it names the cause and, where there is one, the cure."""
