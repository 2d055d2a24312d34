"""Optimisers, solvers and shortest paths."""

import numpy as np
from sources import Call, program


@program("guofei9987/scikit-opt")
def particle_swarm(checkout):
    """The demo's 40 particles in a box, for 150 steps."""

    def bowl(x):
        return x[0] ** 2 + (x[1] - 0.05) ** 2 + x[2] ** 2

    swarm = checkout.module("sko.PSO").PSO(bowl, n_dim=3, pop=40, max_iter=150, lb=[0, -1, 0.5], ub=[1, 1, 1])
    return Call(type(swarm).run, (swarm,))


@program("7ossam81/EvoloPy")
def grey_wolf(checkout):
    """20 wolves on the library's sphere in 10 dimensions, for 20 steps."""
    checkout.skip_init("EvoloPy", "EvoloPy.optimizers")
    optimise, sphere = checkout.module("EvoloPy.optimizers.GWO").GWO, checkout.module("EvoloPy.benchmarks").F1
    return Call(optimise, (sphere, -100, 100, 10, 20, 20), unsteady=("startTime", "endTime", "executionTime"))


@program("CyberAgentAILab/cmaes")
def cma_es(checkout):
    """30 generations on the demo's quadratic. The library leaves the loop to its user."""
    strategy = checkout.module("cmaes").CMA(np.zeros(2), 1.3)
    quadratic = checkout.module("quadratic_2d_function", "examples").quadratic

    def search(strategy, generations):
        for _ in range(generations):
            points = [strategy.ask() for _ in range(strategy.population_size)]
            strategy.tell([(x, quadratic(x[0], x[1])) for x in points])

    return Call(search, (strategy, 30), prepare=lambda strategy, _: strategy.reseed_rng(0))  # a copy loses its stream


@program("TheAlgorithms/Python")
def conjugate_gradient(checkout):
    """A dense system of 200 unknowns."""
    factor = np.random.randn(200, 200)
    solve = checkout.module("linear_algebra.src.conjugate_gradient").conjugate_gradient
    return Call(solve, (factor @ factor.T + np.eye(200), np.random.randn(200, 1)))


@program("TheAlgorithms/Python")
def floyd_warshall(checkout):
    """40 nodes and 200 edges, held in lists."""
    graph = checkout.module("dynamic_programming.floyd_warshall").Graph(40)
    for start, end, weight in np.random.randint([0, 0, 1], [40, 40, 11], (200, 3)).tolist():
        graph.add_edge(start, end, weight)
    return Call(type(graph).floyd_warshall, (graph,))
