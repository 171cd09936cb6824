"""The ways of fitting that cvkit can repeat, and statsmodels' own fit where it is in doubt."""

import copy
from typing import Any

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting

# These change the route to the optimum, what is printed, or the standard errors.
_HARMLESS = frozenset(
    """
    optimizer start_params maxiter full_output disp fargs callback retall extra_fit_funcs
    cov_type cov_kwds use_t skip_hessian warn_convergence cov_params_func Hinv wls_method
    optim_kwds_prelim optim_hessian use_transparams ridge_factor tol gtol norm epsilon xtol ftol
    maxfun fhess_p avextol start_direc m pgtol factr approx_grad loglike_and_score iprint
    niter niter_success T stepsize interval minimizer seed rng min_method eps xrtol xatol fatol
    maxfev maxcor maxls adaptive c1 c2 hess_inv0 initial_simplex direc finite_diff_rel_step
    initial_trust_radius max_trust_radius eta verbose barrier_tol rhobeg jac hess
    """.split()  # noqa: SIM905
)
_LASSO = frozenset(
    "alpha acc trim_mode auto_trim_tol size_trim_tol qc_tol qc_verbose alpha_rescaled".split()  # noqa: SIM905
)
_TUNE_INSTEAD = (
    " For least squares, or a binomial or Poisson GLM, you can instead install cvkit-elastic-net "
    "and pass the unpenalised fit with select='lasso', which tunes the penalty in every fold."
)


def refuse_lost_settings(result: Any, repeats_lasso: bool) -> None:
    """Stop if the fit was made in a way that a refit would not repeat."""
    inner = getattr(result, "_results", result)
    kind = type(inner).__name__
    penalised = (
        kind == "RegularizedResults"
        or getattr(inner, "method", None) == "elastic_net"
        or (kind == "GEEResults" and not hasattr(inner, "first_dep_update"))
        or (kind == "MixedLMResults" and not hasattr(inner, "freepat"))
        or (kind.startswith("L1") and not repeats_lasso)
    )
    if penalised:
        raise _lost("penalised by fit_regularized()", "fit_regularized", _TUNE_INSTEAD)
    if hasattr(inner, "k_constr"):
        raise _lost("constrained by fit_constrained()", "fit_constrained")
    known = _HARMLESS | _LASSO if repeats_lasso else _HARMLESS
    settings = dict(getattr(inner, "mle_settings", {}))
    settings |= settings.get("minimizer") or {}
    for name in settings.keys() - known - {"method", "options"}:
        if not _is_void(settings[name]):
            raise ValueError(
                f"This fit was made with the optimiser's option {name}=, which cvkit does not "
                "repeat, so a refit might be some other model. Pass a function of the training "
                f"rows that calls fit({name}=...), with data= and response=."
            )


def _is_void(option: Any) -> bool:
    """Whether it is None, or holds only None, as bounds do by default."""
    return all(map(_is_void, option)) if isinstance(option, list | tuple) else option is None


def _lost(how: str, method: str, more: str = "") -> ValueError:
    return ValueError(
        f"This fit was {how}, whose settings statsmodels does not keep, so a refit would be some "
        "other model. Pass a function of the training rows: cvkit.cv(lambda train: "
        f"smf.ols(formula, train).{method}(...), data, response='y').{more}"
    )


def fit_again(result: Any, **settings: Any) -> Array | None:
    """The parameters that a copy of the result's model reaches; None if its fit fails."""
    model = copy.copy(result.model)
    for name in vars(model).keys() & {"family", "cov_struct"}:  # fitting changes these
        setattr(model, name, copy.copy(getattr(model, name)))
    if "cov_struct" in vars(model):
        model.cov_struct.model = model
        model.cov_struct.dep_params = copy.copy(model.cov_struct.dep_params)
    with collecting(), np.errstate(all="ignore"):
        try:
            return np.asarray(model.fit(**settings).params)
        except (ValueError, ArithmeticError, np.linalg.LinAlgError):
            return None


def stays_at(result: Any, parameters: Array, **settings: Any) -> bool:
    """Whether statsmodels, started at these parameters, ends far nearer them than the result is."""
    recorded = getattr(result, "mle_settings", {})
    if recorded.get("optimizer", "IRLS") != "IRLS":
        settings = {"method": recorded["optimizer"], "disp": 0, "skip_hessian": True} | settings
    ended = fit_again(result, start_params=parameters, **settings)
    if ended is None:
        return False
    with np.errstate(all="ignore"):
        ours, again, given = (
            result.model.predict(np.reshape(each, np.shape(result.params), order="F"))
            for each in (parameters, ended, np.asarray(result.params))
        )
        gap = np.linalg.norm(given - ours)
        return bool(np.linalg.norm(again - ours) <= np.fmin(gap, np.linalg.norm(ours)) / 10)
