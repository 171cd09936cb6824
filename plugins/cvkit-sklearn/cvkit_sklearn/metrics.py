"""What each of scikit-learn's metrics reads, and which way is better."""

from typing import Literal, NamedTuple, TypeAlias

Reads: TypeAlias = Literal["mean", "label", "probability", "score"]


class Metric(NamedTuple):
    reads: Reads
    higher_is_better: bool


_NAMES = {
    Metric("mean", False): """
        max_error mean_absolute_error mean_absolute_percentage_error mean_gamma_deviance
        mean_pinball_loss mean_poisson_deviance mean_squared_error mean_squared_log_error
        mean_tweedie_deviance median_absolute_error root_mean_squared_error
        root_mean_squared_log_error
    """,
    Metric("mean", True): """
        d2_absolute_error_score d2_pinball_score d2_tweedie_score explained_variance_score r2_score
    """,
    Metric("label", False): "hamming_loss negative_likelihood_ratio zero_one_loss",
    Metric("label", True): """
        accuracy_score balanced_accuracy_score cohen_kappa_score f1_score fbeta_score jaccard_score
        matthews_corrcoef positive_likelihood_ratio precision_score recall_score
        adjusted_mutual_info_score adjusted_rand_score completeness_score fowlkes_mallows_score
        homogeneity_score mutual_info_score normalized_mutual_info_score rand_score v_measure_score
    """,
    Metric("probability", False): "brier_score_loss log_loss",
    Metric("probability", True): "d2_brier_score d2_log_loss_score top_k_accuracy_score",
    Metric("score", True): "average_precision_score roc_auc_score",
}
METRICS = {name: metric for metric, names in _NAMES.items() for name in names.split()}

_REASONS = {
    "reads the margins of a decision function, which cvkit uses only to rank rows": "hinge_loss",
    "is for a response of several columns": """
        coverage_error dcg_score label_ranking_average_precision_score label_ranking_loss ndcg_score
    """,
    "gives more than one number": """
        class_likelihood_ratios classification_report confusion_matrix
        confusion_matrix_at_thresholds det_curve homogeneity_completeness_v_measure
        metric_at_thresholds multilabel_confusion_matrix pair_confusion_matrix
        precision_recall_curve precision_recall_fscore_support roc_curve
    """,
}
REFUSED = {name: reason for reason, names in _REASONS.items() for name in names.split()}
