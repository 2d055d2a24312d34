"""Simulations."""

import numpy as np
from sources import Call, program


@program("pmocz/nbody-python")
def n_body(checkout):
    """The demo's 100 bodies, for 50 steps. Its own loop draws as it goes, so this one stands in."""
    nbody = checkout.module("nbody")

    def simulate(places, speeds, masses, steps, dt=0.01):
        energies = np.zeros((steps, 2))
        for step in range(steps):
            speeds += dt * nbody.getAcc(places, masses, 1.0, 0.1)
            places += dt * speeds
            energies[step] = nbody.getEnergy(places, speeds, masses, 1.0)
        return energies

    return Call(simulate, (np.random.randn(100, 3), np.random.randn(100, 3), np.full((100, 1), 0.2), 50))


@program("pmocz/finitevolume-python")
def finite_volume(checkout):
    """5 steps of a shear layer on the demo's grid. Its own loop draws as it goes, so this one stands in."""
    fv = checkout.module("finitevolume")
    size, gamma = 128, 5 / 3
    dx = 1 / size

    def faces(field):
        return fv.extrapolateInSpaceToFace(field, *fv.slopeLimit(field, dx, *fv.getGradient(field, dx)), dx)

    def simulate(conserved, steps, dt):
        for _ in range(steps):
            rho, u, v, p = [faces(field) for field in fv.getPrimitive(*conserved, gamma, dx**2)]
            along_x = fv.getFlux(*rho[:2], *u[:2], *v[:2], *p[:2], gamma)
            along_y = fv.getFlux(*rho[2:], *v[2:], *u[2:], *p[2:], gamma)
            conserved = [
                fv.applyFluxes(conserved[i], along_x[i], along_y[j], dx, dt) for i, j in enumerate((0, 2, 1, 3))
            ]
        return conserved

    x, y = (np.indices((size, size)) + 0.5) * dx
    band = (y > 0.25) & (y < 0.75)
    ripple = 0.1 * np.sin(4 * np.pi * x) * np.sin(2 * np.pi * y) ** 20
    start = fv.getConserved(band + 1.0, band - 0.5, ripple, np.full_like(x, 2.5), gamma, dx**2)
    return Call(simulate, (list(start), 5, 0.15 * dx))


@program("barbagroup/CFDPython")
def cavity_flow(checkout):
    """The lesson's 41 by 41 cavity, for 25 steps."""
    lesson = checkout.notebook("lessons/14_Step_11.ipynb", cells=5)
    names = "u", "v", "dt", "dx", "dy", "p", "rho", "nu"
    return Call(lesson.cavity_flow, (25, *(getattr(lesson, name) for name in names)))


@program("rougier/from-python-to-numpy")
def boids(checkout):
    """One frame of the book's flock of 500."""
    flock = checkout.module("boid_numpy", "code").Flock(500)
    return Call(type(flock).run, (flock,))


@program("flaport/fdtd")
def fdtd(checkout):
    """A scene like the README's, with an object, a source, a detector and absorbing edges, for 40 steps."""
    library = checkout.module("fdtd")
    grid = library.Grid(shape=(161, 97, 1))
    grid[11:32, 30:84, 0] = library.Object(permittivity=2.89)
    grid[48:52, 76:84, 0] = library.LineSource(period=14)
    grid[77, :, 0] = library.LineDetector()
    for edge in (slice(0, 10), slice(-10, None)):
        grid[edge, :, :] = library.PML()
        grid[:, edge, :] = library.PML()
    return Call(library.Grid.run, (grid, 40), {"progress_bar": False})
