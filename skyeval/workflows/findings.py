"""What one of `doctor`'s checks found."""

from enum import StrEnum

import msgspec


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"  # skyeval works, but something is missing or could not be checked
    PROBLEM = "problem"


class Finding(msgspec.Struct, frozen=True):
    check: str  # a short name, such as "OAP meter rules"
    status: Status
    detail: str
    fix: str = ""  # given whenever the status is not OK
