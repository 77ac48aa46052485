"""What made a seller reclaim its cards. It never names a program, which is the owner's own business."""

from enum import StrEnum


class Why(StrEnum):
    OWNER = "owner"
    PAUSED = "paused"
    CLOSED = "closed"
    HOT = "hot"
    ERRORS = "errors"
    VANISHED = "vanished"
    SILENT = "silent"


WHY_IN_WORDS: dict[str, str] = {
    Why.OWNER: "its owner is using it",
    Why.PAUSED: "its owner has paused selling",
    Why.CLOSED: "its hours are over",
    Why.HOT: "it is too hot",
    Why.ERRORS: "it reports errors",
    Why.VANISHED: "it has vanished",
    Why.SILENT: "it does not answer",
}
