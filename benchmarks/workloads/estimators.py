"""scikit-learn estimators, beside cross_val_predict.

Ours also fits all rows. By default it predicts all rows from every fold's fit too, for the bias
adjustment, so each estimator is timed with and without that.
"""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import cvkit
from benchmarks.harness import Race, dataset, workload

BEPS, SWISS = ("carData", "BEPS", "vote"), ("datasets", "swiss", "Fertility")
ENCODED = make_column_transformer((OneHotEncoder(), ["gender"]), remainder=StandardScaler())
ESTIMATORS = {
    "Ridge, swiss": (Ridge(), SWISS),
    "Ridge, diamonds": (Ridge(), ("ggplot2", "diamonds", "price")),
    "Scaled logistic, BEPS": (make_pipeline(StandardScaler(), LogisticRegression()), BEPS),
    "ColumnTransformer and logistic, BEPS": (make_pipeline(ENCODED, LogisticRegression()), BEPS),
    "Random forest, swiss": (RandomForestRegressor(30, random_state=0), SWISS),
    "Nearest neighbours, BEPS": (KNeighborsClassifier(), BEPS),
}


def race(estimator: Any, source: tuple[str, str, str], adjust: bool | None) -> Race:
    data, response = dataset(*source[:2]), source[2]
    X, y = data.drop(columns=response), data[response].to_numpy()
    if not hasattr(estimator, "steps") or estimator[0] is not ENCODED:
        X = X.select_dtypes(np.number)
    data = X.assign(**{response: y})
    method = "predict_proba" if is_classifier(estimator) else "predict"

    def peer(result: Any) -> Any:
        splits = [(result.folds.train(j), test) for j, test in enumerate(result.folds)]
        return lambda: cross_val_predict(estimator, X, y, cv=splits, method=method)

    return Race(
        lambda: cvkit.cv(estimator, data, response=response, seed=1, adjust=adjust),
        "cross_val_predict",
        peer,
        read=lambda r: r.probabilities if is_classifier(estimator) else r.predictions,
    )


for name, (estimator, source) in ESTIMATORS.items():
    workload(f"{name}, 10-fold", 1)(partial(race, estimator, source, None))
    workload(f"{name}, 10-fold, adjust=False", 1)(partial(race, estimator, source, False))
