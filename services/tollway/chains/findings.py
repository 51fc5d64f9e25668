"""The result of one of the checks that `tollway check` prints."""

from enum import StrEnum

from msgspec import Struct


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


class Finding(Struct, frozen=True, omit_defaults=True):
    check: str
    status: Verdict
    detail: str
    mend: str = ""


def ok(check: str, detail: str) -> Finding:
    return Finding(check, Verdict.OK, detail)


def warning(check: str, detail: object, mend: str) -> Finding:
    return Finding(check, Verdict.WARNING, str(detail), mend)


def failed(check: str, detail: object, mend: str) -> Finding:
    return Finding(check, Verdict.FAILED, str(detail), mend)


def not_checked(check: str, why: str) -> Finding:
    return Finding(check, Verdict.NOT_CHECKED, why)
