"""SkyWalking's sampling, so that skyeval keeps the same traces as an OAP at the same rate."""

import mmh3

from skyeval.model import PPM, Kind, Subject


def sampled_by(subject: Subject) -> str:
    """The id whose hash decides, for the rules and for thinning alike, so that their samples nest."""
    return subject.session if subject.kind is Kind.SESSION else subject.ref.trace_id


def position(trace_id: str) -> int:
    """From 0 to 999,999. A trace is in every sample whose rate in parts per million is above this."""
    return mmh3.hash64(trace_id.encode(errors="replace"))[0] % PPM


def kept(trace_id: str, rate: float) -> bool:
    return rate >= 1 or position(trace_id) < round(rate * PPM)
