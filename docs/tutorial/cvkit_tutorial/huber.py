"""A criterion: Huber's loss, which is quadratic up to an error of one and then linear."""

import numpy as np

import cvkit


def huber(y: np.ndarray, yhat: np.ndarray) -> np.ndarray:
    size = abs(y - yhat)
    return np.where(size < 1, size**2 / 2, size - 0.5)


@cvkit.hookimpl
def cvkit_criteria() -> dict[str, cvkit.Criterion]:
    return {"huber": cvkit.casewise(huber)}
