"""The body that a stock seller posts to `/verify` and `/settle`."""

from collections.abc import Mapping
from typing import Any


def request_body(
    requirements: Mapping[str, Any],
    payload: Mapping[str, Any],
    *,
    extensions: Mapping[str, Any] | None = None,
    charge: int | None = None,
) -> dict[str, Any]:
    """A metered sale settles with its `charge`, while `accepted` keeps the maximum."""
    payment = {"x402Version": 2, "accepted": dict(requirements), "payload": dict(payload)}
    charged = {} if charge is None else {"amount": str(charge)}
    return {
        "x402Version": 2,
        "paymentPayload": payment | ({"extensions": dict(extensions)} if extensions else {}),
        "paymentRequirements": {**requirements, **charged},
    }
