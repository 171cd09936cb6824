"""scikit-learn's metrics as criteria, against the same metrics of cross_val_predict."""

import inspect
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeClassifier
from sklearn.metrics import get_scorer, get_scorer_names, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, PredefinedSplit, cross_val_predict
from sklearn.utils import all_estimators

import cvkit
from cvkit_sklearn.folds import _PREDICT_MOST_PROBABLE
from cvkit_sklearn.metrics import METRICS, REFUSED

pytestmark = pytest.mark.filterwarnings("ignore")
FOLDS = np.arange(90) % 3
WEIGHTS = np.arange(90) % 4 + 0.5
LOGISTIC = LogisticRegression(C=np.inf, tol=1e-10)


def rows(labels=None):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=90), "z": rng.normal(size=90)})
    latent = d.x + rng.normal(size=90)
    if labels is None:
        return d.assign(y=np.exp(latent / 2))
    return d.assign(y=np.array(labels)[np.digitize(latent, [0.3, -0.6][: len(labels) - 1])])


def cv(model, d, criterion, **options):
    return cvkit.cv(model, d, response="y", folds=FOLDS, criterion=criterion, **options)


def held_out(estimator, d, method="predict"):
    return cross_val_predict(
        estimator, d[["x", "z"]], d.y, cv=PredefinedSplit(FOLDS), method=method
    )


class ReplayedRegressor(RegressorMixin, BaseEstimator):
    def predict(self, X):
        return self.predicted_


class ReplayedClassifier(ClassifierMixin, BaseEstimator):
    def predict(self, X):
        return self.predicted_

    def predict_proba(self, X):
        return self.probabilities_


def pooled(estimator, d):
    """A function that gives a scorer's own figure for all the held-out predictions."""
    replayed = ReplayedRegressor()
    if hasattr(estimator, "predict_proba"):
        replayed = ReplayedClassifier()
        replayed.classes_ = np.unique(d.y)
        replayed.probabilities_ = held_out(estimator, d, "predict_proba")
    replayed.predicted_ = held_out(estimator, d)
    return lambda scorer, **options: scorer(replayed, d, d.y, **options)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("labels", [None, [0, 1], ["b", "c", "a"]], ids=str)
def test_every_named_scorer(labels, weights):
    d, estimator = rows(labels), PoissonRegressor(alpha=0.1) if labels is None else LOGISTIC
    figure, wanted = pooled(estimator, d), {}
    for name in get_scorer_names():
        scorer = get_scorer(name)
        if (METRICS[scorer._score_func.__name__].reads == "mean") == (labels is None):
            try:
                wanted[name] = figure(
                    scorer, **{} if weights is None else {"sample_weight": weights}
                )
            except (ValueError, TypeError):  # it does not suit this response, or weights
                continue
    result = cv(estimator, d, list(wanted), weights=weights)
    assert len(wanted) >= 10
    assert {name: result[name].value for name in wanted} == pytest.approx(wanted, rel=1e-6)


def test_every_metric_of_scikit_learn_is_classed():
    functions = [each for each in vars(metrics).values() if inspect.isfunction(each)]
    first = {each.__name__: [*inspect.signature(each).parameters][:1] for each in functions}
    names = {name for name in first if first[name] in (["y_true"], ["y1"], ["labels_true"])}
    assert len(names) > 40 and names <= METRICS.keys() | REFUSED.keys()


@pytest.mark.parametrize(
    "criterion",
    [
        metrics.roc_auc_score,
        metrics.log_loss,
        metrics.zero_one_loss,
        partial(metrics.fbeta_score, beta=2),
        metrics.r2_score,
        "neg_brier_score",
        make_scorer(metrics.mean_squared_error),
        make_scorer(metrics.mean_squared_error, greater_is_better=False),
        make_scorer(lambda y, label: np.mean(y != label), greater_is_better=False),
    ],
)
def test_the_better_statsmodels_fit_wins(criterion):
    models = {x: smf.logit(f"y ~ {x}", rows([0, 1])).fit(disp=0) for x in "zx"}
    assert cvkit.compare(models, criterion=criterion, folds=FOLDS).best == "x"


@pytest.mark.parametrize("order", [["no", "yes"], ["yes", "no"]])
@pytest.mark.parametrize("label", [None, "no", "yes"])
def test_labels_are_the_users_own(order, label):
    d, event = rows(["no", "yes"]), label or order[1]
    predicted = held_out(LOGISTIC, d)
    probability = held_out(LOGISTIC, d, "predict_proba")[:, int(event == "yes")]
    named = {} if label is None else {"pos_label": label}
    wanted = {
        partial(metrics.f1_score, **named): metrics.f1_score(d.y, predicted, pos_label=event),
        partial(metrics.recall_score, labels=[event], average="macro"): np.mean(
            predicted[d.y == event] == event
        ),
        partial(metrics.average_precision_score, **named): metrics.average_precision_score(
            d.y == event, probability
        ),
        partial(metrics.log_loss, labels=["no", "yes"]): metrics.log_loss(
            d.y == event, probability
        ),
    }
    d["y"] = pd.Categorical(d.y, order)
    glm = smf.glm("y ~ x + z", d, family=sm.families.Binomial()).fit()
    for result in (
        cv(LOGISTIC, d, list(wanted)),
        cvkit.cv(glm, criterion=list(wanted), folds=FOLDS),
    ):
        got = [result[name].value for name in result.criteria]
        assert got == pytest.approx(list(wanted.values()), rel=1e-5)


@pytest.mark.parametrize("labels", [["yes", "no"], ["b", "yes", "a"]])
def test_a_scorer_of_the_users_gets_what_scikit_learn_would_give(labels):
    def cost(y, label):
        return np.mean(3 * ((y == "yes") & (label != "yes")) + (y != label))

    def last_column(y, probabilities):
        return np.mean((y == "yes") * probabilities.reshape(len(y), -1)[:, -1])

    d = rows(labels)
    scorers = [make_scorer(cost), make_scorer(last_column, response_method="predict_proba")]
    wanted = list(map(pooled(LOGISTIC, d), scorers))
    result = cv(LOGISTIC, d.assign(y=pd.Categorical(d.y, labels)), scorers)
    assert [result["cost"].value, result["last_column"].value] == pytest.approx(wanted)


@pytest.mark.parametrize("order", [["no", "yes"], ["yes", "no"]])
def test_a_decision_function_ranks(order):
    d = rows(["no", "yes"])
    scores = held_out(RidgeClassifier(), d, "decision_function")
    result = cv(RidgeClassifier(), d.assign(y=pd.Categorical(d.y, order)), ["auc", "roc_auc"])
    assert result["roc_auc"].value == pytest.approx(metrics.roc_auc_score(d.y, scores))
    folds = [(d.y[j == FOLDS] == "yes", scores[j == FOLDS]) for j in range(3)]
    pairs = [y.sum() * (~y).sum() for y, _ in folds]
    areas = [metrics.roc_auc_score(*fold) for fold in folds]
    assert result["auc"].value == pytest.approx(np.average(areas, weights=pairs))


@pytest.mark.parametrize("criterion", ["brier", "log_score", "neg_log_loss", "calibration_slope"])
def test_labels_are_not_scored_as_probabilities(criterion):
    with pytest.raises(ValueError, match=r"probabilit|distribution"):
        cv(RidgeClassifier(), rows([0, 1]), criterion)


@pytest.mark.parametrize("criterion", ["f1", make_scorer(lambda *both: metrics.f1_score(*both))])
def test_metrics_of_labels_follow_the_classifiers_threshold(criterion):
    d, estimator = rows([0, 1]), FixedThresholdClassifier(LogisticRegression(), threshold=0.2)
    want = metrics.f1_score(d.y, held_out(estimator, d))
    assert cv(estimator, d, criterion).value == pytest.approx(want)


@pytest.mark.parametrize(
    ("criterion", "options", "message"),
    [
        (partial(metrics.f1_score, pos_label="Yes"), {}, "classes are 'no', 'yes'"),
        (partial(metrics.f1_score, sample_weight=WEIGHTS), {}, "weights="),
        (metrics.max_error, {"weights": WEIGHTS}, "would ignore them"),
        (metrics.hinge_loss, {}, "margins"),
        (metrics.roc_curve, {}, "more than one number"),
        ("f1_makro", {}, "f1_makro"),
    ],
)
def test_bad_criteria(criterion, options, message):
    with pytest.raises(ValueError, match=message):
        cv(LOGISTIC, rows(["no", "yes"]), criterion, **options)


@pytest.mark.parametrize("name", _PREDICT_MOST_PROBABLE)
@pytest.mark.parametrize("labels", [["yes", "no"], ["c", "a", "b"]])
def test_labels_taken_from_probabilities_are_those_of_predict(name, labels):
    estimator = dict(all_estimators("classifier"))[name]()
    quick = {"n_estimators": 2, "max_iter": 5, "Cs": 2, "n_neighbors": 4, "random_state": 0}
    estimator.set_params(**{k: v for k, v in quick.items() if k in estimator.get_params()})
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.poisson(1, (90, 2))).add_prefix("x")  # few values, so probabilities tie
    d["y"] = pd.Categorical(rng.choice(labels, 90), labels)
    own = cross_val_predict(estimator, d[["x0", "x1"]], d.y, cv=PredefinedSplit(FOLDS))
    result = cvkit.cv(estimator, d, response="y", folds=FOLDS, criterion="bayes_rule")
    assert result.value == pytest.approx((own != d.y).mean())
