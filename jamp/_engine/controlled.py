"""A solver's step under a controller, which sets its size and may take it back."""

import abc
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import equinox as eqx
from jaxtyping import PyTree

from jamp._engine.roles import variables
from jamp._engine.scan import Iteration
from jamp._numerics.batching import constant, select
from jamp._numerics.convert import replaced
from jamp._numerics.types import Flag, Scalar

Seen = TypeVar("Seen")
Memory = TypeVar("Memory")


class _Stepper(Protocol):
    def step(self, problem: PyTree, cache: PyTree, state: PyTree, damping: Scalar) -> PyTree: ...

    def estimate(self, state: PyTree) -> PyTree: ...


class Controller(eqx.Module, Generic[Seen, Memory]):
    """It sees a solver's estimate before and after each step, and keeps a memory of the run."""

    @abc.abstractmethod
    def damping(self, control: Memory) -> Scalar:
        """Of the next step."""

    @abc.abstractmethod
    def update(self, control: Memory, old: Seen, new: Seen) -> tuple[Flag, Memory]:
        """Whether to keep the step, and the next memory."""

    @abc.abstractmethod
    def residual(self, control: Memory) -> Scalar: ...

    @abc.abstractmethod
    def is_sound(self, control: Memory) -> Flag: ...

    def at_fixed_point(self, control: Memory) -> "Controller":
        """One that keeps every step, at a damping under which the fixed point is stable."""
        return self


class ControlledState(NamedTuple):
    state: PyTree
    control: PyTree


class Controlled(Iteration[tuple[PyTree, PyTree], ControlledState]):
    """The iteration that runs any solver, on a problem and its cache. A step that is taken back
    takes its learned parameters with it."""

    solver: _Stepper
    controller: Controller

    def step(self, prepared: tuple[PyTree, PyTree], run: ControlledState) -> ControlledState:
        new = self.solver.step(*prepared, run.state, self.controller.damping(run.control))
        estimates = constant((self.solver.estimate(run.state), self.solver.estimate(new)))
        keep, control = self.controller.update(run.control, *estimates)
        return ControlledState(select(keep, new, run.state), constant(control))

    def residual(self, prepared: tuple[PyTree, PyTree], run: ControlledState) -> Scalar:
        return self.controller.residual(run.control)

    def is_sound(self, prepared: tuple[PyTree, PyTree], run: ControlledState) -> Flag:
        return self.controller.is_sound(run.control)

    def fixed_point_map(self, run: ControlledState) -> tuple[Self, PyTree]:
        fixed = replaced(self, controller=constant(self.controller.at_fixed_point(run.control)))
        return fixed, ControlledState(variables(run.state), False)
