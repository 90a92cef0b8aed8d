"""Bayesian stochastic block models on JAX."""

from sbmjax import partitions
from sbmjax.estimators.posterior import Posterior
from sbmjax.estimators.protocol import Estimator
from sbmjax.estimators.variational import Variational
from sbmjax.fitting import fit
from sbmjax.graphs.convert import as_graph
from sbmjax.graphs.files.reading import read_graph
from sbmjax.graphs.graph import Graph
from sbmjax.models import simulate
from sbmjax.models.base import Model
from sbmjax.models.block_model import BlockModel
from sbmjax.models.degree_corrected import DegreeCorrected
from sbmjax.models.densities import elbo, log_joint, log_likelihood
from sbmjax.models.families import Bernoulli, EdgeFamily
from sbmjax.models.planted import PlantedPartition
from sbmjax.models.priors import Mixture
from sbmjax.support.status import Status

__all__ = [
    "Bernoulli",
    "BlockModel",
    "DegreeCorrected",
    "EdgeFamily",
    "Estimator",
    "Graph",
    "Mixture",
    "Model",
    "PlantedPartition",
    "Posterior",
    "Status",
    "Variational",
    "as_graph",
    "elbo",
    "fit",
    "log_joint",
    "log_likelihood",
    "partitions",
    "read_graph",
    "simulate",
]
