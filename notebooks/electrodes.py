"""The complete electrode model of a tank, by linear finite elements, for the EIT notebook.

Somersalo, Cheney and Isaacson, Existence and uniqueness for electrode models for electric current
computed tomography, 1992.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from scipy.spatial import Delaunay

CONTACT_IMPEDANCE = 1e-3  # ohm metres, for water of unit conductivity


class Tank(NamedTuple):
    """The unknowns are the potentials of the nodes, and then of all electrodes but the last."""

    triangles: jax.Array
    gradients: jax.Array  # of each triangle's three hat functions, times the root of its area
    contacts: jax.Array  # the part of the system matrix that the water does not change
    centres: jax.Array  # of the triangles, as rows and columns from 0 to 1
    currents: jax.Array
    pairs: jax.Array  # the electrodes that each voltage is measured between


def make_tank(nodes, triangles, electrode_edges, currents, pairs) -> Tank:
    corners = np.concatenate([np.ones((len(triangles), 3, 1)), nodes[triangles]], axis=2)
    areas = np.abs(np.linalg.det(corners)) / 2
    gradients = np.linalg.inv(corners)[:, 1:] * np.sqrt(areas)[:, None, None]

    contacts = np.zeros((len(nodes) + len(electrode_edges),) * 2)
    one_edge = np.array([[2, 1, -3], [1, 2, -3], [-3, -3, 6]]) / 6 / CONTACT_IMPEDANCE
    for electrode, edges in enumerate(electrode_edges, len(nodes)):
        for a, b in edges:
            joined = [a, b, electrode]
            contacts[np.ix_(joined, joined)] += np.linalg.norm(nodes[a] - nodes[b]) * one_edge

    x, y = nodes[triangles].mean(axis=1).T / np.abs(nodes).max()
    centres = np.stack([1 - y, 1 + x]) / 2
    parts = triangles.astype(int), gradients, contacts[:-1, :-1], centres, currents[:-1], pairs[:-1]
    return Tank(*(jnp.asarray(v if k == 0 else v.astype(float)) for k, v in enumerate(parts)))


def voltages(tank: Tank, log_conductivity: jax.Array) -> jax.Array:
    """For an image of the tank, with one row of voltages for each pattern of currents."""
    places = tank.centres * len(log_conductivity) - 0.5
    conductivity = jnp.exp(map_coordinates(log_conductivity, list(places), 1, "nearest"))
    fixed = jax.lax.stop_gradient(conductivity)

    local = jnp.einsum("t,tdi,tdj->tij", fixed, tank.gradients, tank.gradients)
    system = tank.contacts.at[tank.triangles[:, :, None], tank.triangles[:, None, :]].add(local)
    count = len(tank.currents)
    sources = jnp.eye(len(system), count, count - len(system))
    potentials = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(system), sources)

    # By reciprocity, the derivative needs only these fields, and no further solve.
    fields = jnp.einsum("tdi,tia->tda", tank.gradients, potentials[tank.triangles])
    weighted = (conductivity - fixed)[:, None, None] * fields
    resistances = potentials[-count:] - jnp.einsum("tda,tdb->ab", weighted, fields)
    return tank.currents.T @ resistances @ tank.pairs


def round_tank(rings: int, currents, pairs, radius: float = 0.115) -> Tank:
    """A disc meshed in `rings` circles of nodes, with half of its wall under electrodes."""
    count = len(currents)
    per_electrode = 2 * -(-3 * rings // count)  # edges of the wall, with the gap beside it
    sizes = [6 * ring for ring in range(1, rings)] + [count * per_electrode]
    circles = [k * np.exp(2j * np.pi * np.arange(n) / n) for k, n in enumerate(sizes, 1)]
    points = radius / rings * np.concatenate([[0], *circles])
    nodes = np.c_[points.real, points.imag]

    wall = np.arange(len(nodes) - sizes[-1], len(nodes)).reshape(count, -1)
    starts = wall[:, : per_electrode // 2]
    edges = np.stack([starts, starts + 1], axis=-1)
    return make_tank(nodes, Delaunay(nodes).simplices, edges, currents, pairs)
