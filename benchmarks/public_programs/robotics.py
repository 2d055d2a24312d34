"""Estimation, planning and control."""

import numpy as np
from sources import Call, program


@program("rlabbe/filterpy")
def kalman_filter(checkout):
    """A target at constant speed in the plane, seen 500 times."""
    tracker = checkout.module("filterpy.kalman").KalmanFilter(dim_x=4, dim_z=2)
    tracker.F = np.kron(np.eye(2), [[1, 1], [0, 1]])
    tracker.H = np.kron(np.eye(2), [[1, 0]])
    tracker.P *= 500
    tracker.Q *= 0.01
    sightings = np.outer(np.arange(500), [2, 0.5]) + np.random.randn(500, 2)
    return Call(type(tracker).batch_filter, (tracker, sightings[:, :, None]))


@program("rlabbe/filterpy")
def resampling(checkout):
    """Systematic resampling of 20,000 particles."""
    return Call(checkout.module("filterpy.monte_carlo").systematic_resample, (np.random.dirichlet(np.ones(20_000)),))


@program("AtsushiSakai/PythonRobotics")
def particle_filter(checkout):
    """The first step of the demo: 100 particles, and its 4 beacons."""
    module = checkout.module("particle_filter", "Localization/particle_filter")
    beacons = np.array([[10.0, 0], [10, 10], [0, 15], [-5, 20]])
    _, seen, _, control = module.observation(np.zeros((4, 1)), np.zeros((4, 1)), module.calc_input(), beacons)
    return Call(module.pf_localization, (np.zeros((4, module.NP)), np.full((1, module.NP), 0.01), seen, control))


@program("AtsushiSakai/PythonRobotics")
def path_planner(checkout):
    """The first step of the dynamic window demo, with half as many turning rates."""
    module = checkout.module("dynamic_window_approach", "PathPlanning/DynamicWindowApproach")
    config = module.Config()
    config.yaw_rate_resolution *= 2
    return Call(module.dwa_control, (np.array([0, 0, np.pi / 8, 0, 0]), config, np.array([10.0, 10.0]), config.ob))


@program("NxRLab/ModernRobotics")
def arm_dynamics(checkout):
    """The torques of an arm of three links, at 40 points of a smooth motion."""
    robotics = checkout.module("modern_robotics", "packages/Python")
    points, seconds = 40, 3
    angles = robotics.JointTrajectory(np.zeros(3), np.full(3, np.pi / 2), seconds, points, 5)
    speeds = np.gradient(angles, seconds / points, axis=0)
    accelerations = np.gradient(speeds, seconds / points, axis=0)
    frames = np.array([robotics.RpToTrans(np.eye(3), [0, 0, length]) for length in (0.1, 0.3, 0.4, 0.15)])
    inertias = np.array([np.diag(mass * np.array([0.02, 0.02, 0.002, 1, 1, 1])) for mass in (4, 8, 2)])
    screws = np.array([[0, 0, 1, 0, 0, 0], [0, 1, 0, -0.2, 0, 0], [0, 1, 0, -0.6, 0, 0]]).T
    gravity, forces = np.array([0, 0, -9.8]), np.ones((points, 6))
    arm = frames, inertias, screws
    return Call(robotics.InverseDynamicsTrajectory, (angles, speeds, accelerations, gravity, forces, *arm))


@program("Mayitzin/ahrs")
def madgwick(checkout):
    """Attitudes from 300 of the library's simulated gyroscope and accelerometer samples. The constructor filters."""
    ahrs = checkout.module("ahrs")
    sensors = ahrs.Sensors(num_samples=300, rng=np.random.default_rng(0))
    return Call(ahrs.filters.Madgwick, (sensors.gyroscopes, sensors.accelerometers))


@program("studywolf/pydmps")
def movement_primitives(checkout):
    """The demo's handwritten 2, drawn again in 500 steps."""
    module = checkout.module("pydmps.dmp_discrete")
    stroke = np.load(checkout.root / "examples/2.npz")["arr_0"]
    system = module.DMPs_discrete(n_dmps=2, n_bfs=500, dt=0.002, ay=np.full(2, 10.0))
    system.imitate_path((stroke - stroke[0]).T)
    return Call(type(system).rollout, (system,))
