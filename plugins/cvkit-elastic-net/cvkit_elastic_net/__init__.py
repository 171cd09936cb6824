"""The lasso, ridge and the elastic net as a selection step for cvkit."""

from cvkit_elastic_net.path import PenaltyPath
from cvkit_elastic_net.step import ElasticNet

__all__ = ["ElasticNet", "PenaltyPath"]
