"""Images and point clouds."""

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation
from sources import Call, program


def picture(file, mode, size):
    with Image.open(file) as image:
        return np.array(image.convert(mode).resize(size, Image.Resampling.NEAREST))


@program("TheAlgorithms/Python")
def canny_edges(checkout):
    """The demo's portrait, at 80 by 80."""
    image = picture(checkout.root / "digital_image_processing/image_data/lena.jpg", "L", (80, 80))
    return Call(checkout.module("digital_image_processing.edge_detection.canny").canny, (image,))


@program("alyssaq/hough_transform")
def hough_transform(checkout):
    """The demo's crosses, at 32 by 32."""
    image = picture(checkout.root / "imgs/binary_crosses.png", "L", (32, 32))
    return Call(checkout.module("hough_transform").hough_line, (image,))


@program("margaret/seam-carver")
def seam_carving(checkout):
    """One seam out of the demo's castle, at 90 by 60. Numba's decorator is taken off, so that NumPy is the baseline."""
    carver = checkout.module("seam_carver")
    carver.cumulative_energy = carver.cumulative_energy.py_func
    image = picture(checkout.root / "imgs/castle_small.jpg", "RGB", (90, 60))
    return Call(carver.resize_image, (image, 1, carver.dual_gradient_energy))


@program("rbgirshick/py-faster-rcnn")
def non_maximum_suppression(checkout):
    """2,000 proposals around 20 objects, at the threshold of the library's proposal layer."""
    corners = np.random.uniform(0, 400, (20, 2))
    objects = np.hstack([corners, corners + np.random.uniform(60, 200, (20, 2))])
    boxes = objects.repeat(100, axis=0) + np.random.normal(0, 10, (2000, 4))
    proposals = np.column_stack([boxes, np.random.rand(2000)]).astype(np.float32)
    return Call(checkout.module("py_cpu_nms", "lib/nms").py_cpu_nms, (proposals, 0.7))


@program("pvigier/perlin-numpy")
def perlin_noise(checkout):
    """The README's fractal noise: 5 octaves at 256 by 256."""
    return Call(checkout.module("perlin_numpy").generate_fractal_noise_2d, ((256, 256), (8, 8), 5))


@program("ClayFlannigan/icp")
def closest_points(checkout):
    """Aligns 1,000 points with a noisy copy that is turned and moved a little."""
    cloud = np.random.rand(1000, 3)
    moved = Rotation.from_rotvec([0.05, -0.03, 0.06]).apply(cloud) + np.random.normal(0.05, 0.01, cloud.shape)
    return Call(checkout.module("icp").icp, (np.random.permutation(moved), cloud), {"tolerance": 1e-6})
