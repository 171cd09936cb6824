"""The promises of the hook specifications, as checks that a plugin's tests can run."""

from typing import Any

from cvkit.common.frames import as_frame
from cvkit.common.notes import collecting
from cvkit.models.claimed import ClaimedModel
from cvkit.scoring.scorer import read_criteria
from cvkit.testing import fits, seams, solvers
from cvkit.testing.trial import Trial

__all__ = ["BrokenPromise", "check_model"]

_PROMISES = (
    ("Refitting and predicting leave their inputs unchanged", fits.inputs_unchanged),
    ("Probabilities are not negative and sum to one", fits.probabilities),
    ("Refitting all rows reproduces the fit", fits.all_rows),
    ("Predictions do not depend on the order of the rows", fits.order),
    ("A row's prediction does not depend on other rows", fits.other_rows),
    ("Predictions do not read the response", fits.response_unread),
    ("Each row has its own response", fits.own_response),
    ("A refit learns from its rows, and from no others", fits.own_rows),
    ("Each coefficient has its own name", fits.coefficients),
    ("A response can be taken, stratified and compared", seams.response),
    ("The standalone fit and the baseline keep their word", seams.description),
    ("A criterion's batch and influence agree with its score", seams.criteria),
    ("A scheme's folds are sound and repeatable", seams.scheme),
    ("The fast solver gives what refitting gives", solvers.equals_refitting),
    ("The model survives a worker process", solvers.worker),
)


class BrokenPromise(AssertionError):
    """A plugin failed a check of `check_model`. The message says which promise it broke."""


def check_model(
    model: Any,
    data: Any = None,
    *,
    response: Any = None,
    plugin: str | None = None,
    criterion: Any = None,
    folds: Any = None,
    rtol: float = 1e-6,
) -> None:
    """Check that the plugin that owns a model keeps every promise of the hooks.

    Use a tame model of some dozens or hundreds of rows, whose fit involves no chance.

    Args:
        model: As for `cvkit.cv`.
        data: As for `cvkit.cv`.
        response: As for `cvkit.cv`.
        plugin: As for `cvkit.cv`.
        criterion: Criteria to check too, with the kinds of prediction that they read.
        folds: A `Scheme` to check too.
        rtol: How closely two routes to a prediction must agree, relative to the largest one.

    Raises:
        BrokenPromise: At the first promise that is broken.
    """
    with collecting():
        frame = None if data is None else as_frame(data)
        claimed = ClaimedModel.of(model, frame, response, (), plugin)
        criteria = () if criterion is None else read_criteria(criterion)
        trial = Trial(claimed.prepared(), claimed.info, criteria, folds, rtol)
        for promise, check in _PROMISES:
            try:
                evidence = next(check(trial), None)
            except Exception as error:
                raise BrokenPromise(f"{promise}: the check raised {error!r}.") from error
            if evidence is not None:
                raise BrokenPromise(
                    f"{promise}: but in the plugin {claimed.binding.name!r}, {evidence}."
                )
