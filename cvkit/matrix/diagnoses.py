"""What is amiss with a matrix model's fit, and what to tell the user."""

from collections.abc import Callable

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting, listing, note
from cvkit.contract.description import Effects
from cvkit.matrix.estimator import Estimate, Estimator
from cvkit.matrix.fit import MatrixFit, Specification
from cvkit.numerics.basis import Basis

_ILL_CONDITIONED = 1e6  # from here, a library that works with cross-products keeps four digits


def depends_on_coding(estimator: Estimator, X: Array) -> bool:
    """Whether mixing the columns changes the fit, as it does under a penalty."""
    X = Basis.of(X, estimator.weights).matrix
    if not X.size:
        return False
    X = X / np.sqrt(np.mean(X**2, axis=0))
    mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(X.shape[1],) * 2))[0] / 30

    def fitted(columns: Array) -> Array:
        basis = Basis.of(columns, estimator.weights)
        estimate = estimator.fit(basis, None)
        return estimator.predict(basis.matrix, estimate, estimator.kinds[0], Effects())

    with collecting():
        try:
            plain, mixed = fitted(X), fitted(X @ mixing)
        except (ValueError, IndexError):  # it counts on the design's own columns
            return True
    # The bound allows for an optimiser that stops early.
    return not abs(plain - mixed).max() <= 1e-4 * np.ptp(plain) + 1e-9 * abs(plain).max()


def explain_gap(
    fit: MatrixFit, explanation: str | None, confirm: Callable[[MatrixFit], bool]
) -> None:
    """Note or refuse a user's fit that is not cvkit's own: see `MatrixModel.reconcile`."""
    if explanation is None:
        raise ValueError(
            "The fit's parameters do not fit the data that it now holds. Either its arrays "
            "were edited after fitting, or it was penalised or constrained in a way that it "
            "does not record. Fit it again, or pass a function of the training rows."
        )
    if confirm(fit):
        note(explanation, warn=True, of_estimate=True)
    elif fit.basis.condition_number > _ILL_CONDITIONED:
        note(
            "The design is so ill conditioned that the fit which you passed is not at the "
            "exact optimum. The folds and the full-sample value are exact, so they differ "
            "from it. Centring and scaling the predictors would mend that.",
            warn=True,
            of_estimate=True,
        )
    else:
        raise ValueError(
            "cvkit's fit to all rows is not the fit that you passed, and the model's own "
            "library does not confirm it. The model has a setting that cvkit cannot repeat, "
            "such as starting values, a penalty or a constraint. Pass a function of the "
            "training rows that fits it."
        )


def report_fit(
    specification: Specification, basis: Basis, estimate: Estimate, is_fold: bool
) -> None:
    """Refuse a fit that failed, and note one that is not what it seems."""
    if not np.isfinite(estimate.coefficients).all():
        raise ValueError("The fit diverged, and its coefficients are NaN. Try a simpler model.")
    if is_fold and basis.null is None and basis.rank < len(basis.scales):
        note(
            "The design has more columns than rows, so predictions use the coefficients of least "
            "norm. A penalty, as in select='lasso', would choose better.",
            warn=True,
        )
    if estimate.diverging is not None:
        note(
            f"There is separation on {_diverging_terms(specification, basis, estimate.diverging)}: "
            "some coefficients have no finite estimate, and some predictions are at their limit. "
            "That makes log_score, deviance and calibration_slope arbitrary; criteria of the mean "
            "are settled except for rows that lie between the separated groups.",
            warn=True,
            of_estimate=True,
        )
    elif not estimate.converged:
        note(
            "The fit did not converge, so its predictions may be inaccurate.",
            warn=True,
            of_estimate=True,
        )


def _diverging_terms(specification: Specification, basis: Basis, direction: Array) -> str:
    sizes = (
        abs(basis.to_design(direction)).reshape(len(basis.scales), -1).max(axis=1) * basis.scales
    )
    terms = specification.predictors.terms
    large = [term for term in terms if sizes[list(term.columns)].max() > 1e-3 * sizes.max()]
    return listing([term.name for term in large if term.factors]) or "the intercept"
