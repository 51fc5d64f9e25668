"""Tells a network's treasuries apart in what is stored.

The tag of the first is empty, so one treasury's rows read as they always did. Any other's is its
address.
"""


def tagged(name: str, tag: str) -> str:
    """Returns a name as one treasury's own, such as that of an event that two of them share."""
    return f"{name}:@{tag}" if tag else name


def tag_in(name: str) -> str:
    return name.partition(":@")[2]
