"""Which of statsmodels' families and links are its own, and what is known of them."""

from typing import Any

import numpy as np
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.families import links

# Exact classes. A subclass may override anything, so it is left to statsmodels' own fit.
FAMILIES = (
    "Binomial", "Gamma", "Gaussian", "InverseGaussian", "NegativeBinomial", "Poisson", "Tweedie",
)  # fmt: skip
_LINKS = (
    "CDFLink", "CLogLog", "Cauchy", "Identity", "InversePower", "InverseSquared", "Log", "LogC",
    "LogLog", "Logit", "NegativeBinomial", "Power", "Probit", "Sqrt",
)  # fmt: skip


_VARIANCE_POWERS = {"Gaussian": 0, "Poisson": 1, "Gamma": 2, "InverseGaussian": 3}


def _is_library_class(thing: Any, module: Any, names: tuple[str, ...]) -> bool:
    """Whether it is just one of these classes, or an old lower-case alias, with no method set."""
    kind = type(thing)
    listed = kind.__name__.replace("_", "").lower() in map(str.lower, names)
    patched = any(callable(getattr(kind, name, None)) for name in vars(thing).keys() - {"variance"})
    own = getattr(module, kind.__name__, None) is kind
    return own and (listed or kind.__name__ == "nbinom") and not patched


def has_own_variance(family: Any) -> bool:
    name = next((each for each in FAMILIES if isinstance(family, getattr(families, each))), None)
    if name is None:
        return True  # the user's own family, with a density of its own
    mean = np.array([0.2, 0.7])
    if name == "Binomial":
        expected = mean * (1 - mean)
    elif name == "NegativeBinomial":
        expected = mean + family.alpha * mean**2
    else:
        expected = mean ** (family.var_power if name == "Tweedie" else _VARIANCE_POWERS[name])
    return bool(abs(family.variance(mean) - expected).max() < 1e-12)


def is_known(family: Any) -> bool:
    return (
        _is_library_class(family, families, FAMILIES)
        and _is_library_class(family.link, links, _LINKS)
        and has_own_variance(family)
    )


def is_other_cdf(link: Any) -> bool:
    """Whether it inverts a distribution that is not the normal, as even ``Probit(dbn=)`` may."""
    return isinstance(link, links.CDFLink) and type(link.dbn) is not type(stats.norm)


def is_concave(family: Any) -> bool:
    link, name = family.link, type(family).__name__
    if name == "Binomial":
        return not is_other_cdf(link)
    if name == "NegativeBinomial":
        return isinstance(link, links.Log)
    if not isinstance(link, links.Log | links.Power):
        return False
    # With variance mean^p and link mean^q, the curvature keeps its sign for 1 - p <= q <= 2 - p.
    p = family.var_power if name == "Tweedie" else _VARIANCE_POWERS[name]
    q = link.power if isinstance(link, links.Power) else 0
    return bool(q == 1 if p == 0 else 1 - p <= q <= 2 - p)
