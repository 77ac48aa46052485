"""The one transition table that buyer and seller both run."""

from enum import StrEnum


class State(StrEnum):
    PROPOSED = "proposed"
    RESERVED = "reserved"
    STARTING = "starting"
    RUNNING = "running"
    ENDED = "ended"


class Step(StrEnum):
    GRANT = "grant"  # The seller adds its signature.
    START = "start"  # The buyer commits to this lease.
    RUN = "run"  # Billing begins.
    PAY = "pay"  # A higher voucher.
    END = "end"  # Either side's end.


TABLE: dict[State, dict[Step, State]] = {
    State.PROPOSED: {Step.GRANT: State.RESERVED, Step.END: State.ENDED},
    State.RESERVED: {Step.START: State.STARTING, Step.END: State.ENDED},
    State.STARTING: {Step.RUN: State.RUNNING, Step.END: State.ENDED},
    State.RUNNING: {Step.PAY: State.RUNNING, Step.END: State.ENDED},
    # A voucher that comes late still settles, and the other side's end is still recorded.
    State.ENDED: {Step.PAY: State.ENDED, Step.END: State.ENDED},
}


class IllegalStep(Exception):
    """This node's own fault: what a peer sends is checked against the state before a step is taken."""


def after(state: State, step: Step) -> State:
    try:
        return TABLE[state][step]
    except KeyError:
        raise IllegalStep(f"a lease that is {state} cannot {step}") from None
