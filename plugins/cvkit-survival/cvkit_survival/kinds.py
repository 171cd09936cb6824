"""The kinds of prediction of a survival model."""

from cvkit import PredictionKind

# Any number that is higher where the event comes sooner; and that of proportional hazards.
RISK = PredictionKind("risk_score", has_origin=False)
LOG_HAZARD = PredictionKind("log_hazard", has_origin=False)
EVENT_BY = "event_by"
MEAN = PredictionKind.of("mean")
# The mean again, for a criterion that corrects the outcome for censoring and not the prediction.
EXPECTED = PredictionKind("expected_events")


def event_by(horizon: float) -> PredictionKind:
    """The probability of the event at or before a time."""
    return PredictionKind(EVENT_BY, horizon)


def horizon_of(kind: str) -> float | None:
    """The time of an `event_by` kind; None for any other."""
    known = PredictionKind.of(kind)
    return known.parameters[0] if known.name == EVENT_BY else None
