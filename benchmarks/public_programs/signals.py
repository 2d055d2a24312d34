"""Signal processing."""

import numpy as np
from scipy.io import wavfile
from sources import Call, program


@program("matousc89/padasip")
def adaptive_filter(checkout):
    """Recursive least squares finds 4 taps from 1,000 noisy samples."""
    rls = checkout.module("padasip").filters.FilterRLS(n=4, mu=0.98)
    x = np.random.randn(1000, 4)
    return Call(type(rls).run, (rls, x @ [2, 0.1, -4, 0.5] + np.random.normal(0, 0.1, 1000), x))


@program("jameslyons/python_speech_features")
def mfcc(checkout):
    """The demo's recording."""
    rate, samples = wavfile.read(checkout.root / "english.wav")
    return Call(checkout.module("python_speech_features").mfcc, (samples, rate))


@program("veeresht/CommPy")
def viterbi_decoder(checkout):
    """200 bits in the (5, 7) convolutional code, after a channel that flips 2% of them."""
    coding = checkout.module("commpy.channelcoding.convcode")
    trellis = coding.Trellis(np.array([2]), np.array([[5, 7]]))
    sent = coding.conv_encode(np.random.randint(2, size=200), trellis)
    return Call(coding.viterbi_decode, (sent ^ (np.random.rand(len(sent)) < 0.02), trellis))


@program("pollen-robotics/dtw")
def time_warping(checkout):
    """Two noisy waves of 100 and 80 samples."""
    x, y = (np.sin(np.linspace(0, 3, n) ** power) + np.random.normal(0, 0.1, n) for n, power in ((100, 2), (80, 1.8)))
    return Call(checkout.module("dtw").dtw, (x, y, lambda a, b: np.abs(a - b)))
