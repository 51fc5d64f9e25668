"""How an operation refuses. The APIs send it as a reply, and the command line prints it."""

from collections.abc import Mapping

from tollway.operations.json_body import Json


class Problem(Json):
    error: str
    message: str


class ApiError(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.problem = Problem(error=code, message=message)
        self.headers = headers


def bad_request(message: str) -> ApiError:
    return ApiError(400, "bad_request", message)


def not_found(what: str) -> ApiError:
    return ApiError(404, "not_found", f"no such {what}")


def busy(code: str, message: str) -> ApiError:
    return ApiError(503, code, message, {"Retry-After": "1"})
