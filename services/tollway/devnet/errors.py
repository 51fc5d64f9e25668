"""The one way in which the devnet says that it cannot go on."""


class DevnetError(Exception):
    """The devnet cannot go on. The message names the cause and, where there is one, the cure."""
