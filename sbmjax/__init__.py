"""Bayesian stochastic block models on JAX."""

from sbmjax import graphon, partitions
from sbmjax.estimators.belief_propagation import BeliefPropagation
from sbmjax.estimators.exact.estimator import Exact
from sbmjax.estimators.protocol import Estimator
from sbmjax.estimators.results.posterior import Posterior
from sbmjax.estimators.variational import Variational
from sbmjax.fitting import fit
from sbmjax.graphon.counts import motif_counts
from sbmjax.graphs.convert import as_graph
from sbmjax.graphs.files.reading import read_graph
from sbmjax.graphs.graph import Graph
from sbmjax.graphs.shards import shard
from sbmjax.models import simulate
from sbmjax.models.base import Model
from sbmjax.models.block_model import BlockModel
from sbmjax.models.degree_corrected import DegreeCorrected
from sbmjax.models.densities import elbo, log_joint, log_likelihood
from sbmjax.models.families import Bernoulli, EdgeFamily, Poisson
from sbmjax.models.planted import PlantedPartition
from sbmjax.models.priors import Mixture
from sbmjax.models.size_priors import FixedSizes, SizeWindow
from sbmjax.support.limits import TooLargeError, UnsupportedError
from sbmjax.support.status import Status
lazy import sbmjax.plot as plot
lazy import sbmjax.theory as theory
lazy from sbmjax.checking import check_fit
lazy from sbmjax.comparing import compare
lazy from sbmjax.estimators.averaged import ModelAveragedGraphon
lazy from sbmjax.estimators.gibbs.estimator import Gibbs
lazy from sbmjax.estimators.gradient_ascent import GradientAscent

__all__ = [
    "BeliefPropagation",
    "Bernoulli",
    "BlockModel",
    "DegreeCorrected",
    "EdgeFamily",
    "Estimator",
    "Exact",
    "FixedSizes",
    "Gibbs",
    "GradientAscent",
    "Graph",
    "Mixture",
    "Model",
    "ModelAveragedGraphon",
    "PlantedPartition",
    "Poisson",
    "Posterior",
    "SizeWindow",
    "Status",
    "TooLargeError",
    "UnsupportedError",
    "Variational",
    "as_graph",
    "check_fit",
    "compare",
    "elbo",
    "fit",
    "graphon",
    "log_joint",
    "log_likelihood",
    "motif_counts",
    "partitions",
    "plot",
    "read_graph",
    "shard",
    "simulate",
    "theory",
]
