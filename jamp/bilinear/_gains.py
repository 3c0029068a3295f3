"""VAMP with an unknown gain on each row of A, which `calibrate` runs."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jamp._numerics.arrays import abs2, times
from jamp._numerics.convert import replaced
from jamp._numerics.messages import Belief, damp, variance_of
from jamp._numerics.types import Scalar
from jamp._parameters import Values
from jamp._parameters.columns import check_parameter_shapes
from jamp._parameters.models import filled, starting_values
from jamp.denoisers import Posterior
from jamp.likelihoods import Likelihood
from jamp.operators._views import RealInput
from jamp.priors import Prior
from jamp.solvers import VAMP, Estimate, Problem, Solver, Z, ZVar
from jamp.solvers.vamp import LMMSE, VAMPState


class CalibrationState(NamedTuple):
    vamp: VAMPState
    p: Z  # VAMP's p1, times the gains that it was made with
    p_var: ZVar
    gains: Belief  # the same in each column, as are the next
    learned: Values  # of their prior


class _WithGains(Likelihood):
    """The likelihood y ~ inner(gains z), with that product approximated as Gaussian."""

    inner: Likelihood
    gains: Belief

    @property
    def has_units(self) -> bool:
        return self.inner.has_units

    def posterior(self, y: Array, p: Array, var: Array) -> Posterior:
        product, gain = _product(self.gains, Belief(p, var)), self.gains.mean
        _, product_var, s, s_var = self.inner.message(y, *product)
        share = abs2(gain) * var / product.var  # of the product's variance that is due to z
        z_var, s = var * (1 - share + share * product_var / product.var), gain.conj() * s
        return Posterior(p + times(var, s), z_var, s, abs2(gain) * s_var)

    def log_evidence(self, y: Array, p: Array, var: Array) -> Array:
        return self.inner.log_evidence(y, *_product(self.gains, Belief(p, var)))

    def sample(self, key: Array, z: Array) -> Array:
        return self.inner.sample(key, self.gains.mean * z)


def _product(a: Belief, b: Belief) -> Belief:
    """The mean and variance of a product of independent variables."""
    return Belief(a.mean * b.mean, abs2(a.mean) * b.var + a.var * (abs2(b.mean) + b.var))


class Calibrating(Solver[LMMSE, CalibrationState]):
    """VAMP with unknown gains. Two factors meet in each measurement: a gain, and an entry of A X.

    Schulke, Caltagirone and Zdeborova, Blind sensor calibration using approximate message passing,
    2015.
    """

    couples_columns: ClassVar[bool] = True

    prior: Prior  # of the gains

    def prepare(self, problem: Problem) -> LMMSE:
        if isinstance(problem.A.inner, RealInput):
            raise TypeError(
                "calibrate cannot keep x real under a complex A or Y: use a complex prior"
            )
        self.prior.check(problem.y.dtype)
        check_parameter_shapes(self.prior, problem.A.output_shape, ())
        return VAMP().prepare(replaced(problem, is_white=False))

    def init(self, problem: Problem, lmmse: LMMSE, start: Belief) -> CalibrationState:
        ones, one = jnp.ones_like(problem.z_proxy), jnp.ones_like(problem.count)
        learned = starting_values(self.prior, ones.dtype, one, one / 2)
        mean, var, _, _ = filled(self.prior, learned).posterior(ones, 100 * one)
        vamp = VAMP().init(replaced(problem, is_white=False), lmmse, start)
        return CalibrationState(vamp, vamp.p1, vamp.p1_var, Belief(mean, var), learned)

    def step(
        self, problem: Problem, lmmse: LMMSE, state: CalibrationState, damping: Scalar
    ) -> CalibrationState:
        problem, (vamp, _, _, gains, learned) = replaced(problem, is_white=False), state
        with_gains = replaced(problem, likelihood=_WithGains(problem.likelihood, gains))
        vamp = VAMP().step(with_gains, lmmse, vamp, damping)

        # The slope of the log evidence in each gain and its curvature, summed over the columns.
        p, p_var = vamp.p1, vamp.p1_var
        product = _product(gains, Belief(p, p_var))
        _, _, s, s_var = problem.g_out(*product)
        s_var = jnp.maximum(s_var, 0)
        slope = p.conj() * s + times(p_var * (abs2(s) - s_var), gains.mean)
        curvature = (abs2(p) + p_var) * s_var
        r_var = variance_of(jnp.sum(problem.all_columns(curvature), -1))
        r = gains.mean + times(r_var, jnp.sum(problem.all_columns(slope), -1))

        prior = filled(self.prior, learned)
        mean, var, _, _ = prior.posterior(r, r_var)
        new = Belief(mean, var), learned and prior.em_update(r, r_var, tuple(learned))
        return CalibrationState(vamp, *product, *damp((gains, learned), new, damping))

    def estimate(self, state: CalibrationState) -> Estimate:
        estimate = VAMP().estimate(state.vamp)
        return estimate._replace(p=state.p, p_var=state.p_var, extras={"gains": state.gains.mean})

    def white_gain(self, problem: Problem, lmmse: LMMSE) -> Scalar:
        return VAMP().white_gain(problem, lmmse)
