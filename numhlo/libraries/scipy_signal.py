"""`scipy.signal`: the filters that build on `lfilter`."""

from typing import Any

import numpy as np
import scipy.signal

from numhlo.libraries._calling import replaces


def _steady_state(b: Any, a: Any) -> Any:
    """The filter's state after a long run of ones."""
    size = max(len(a), len(b))
    b, a = np.pad(b, (0, size - len(b))) / a[0], np.pad(a, (0, size - len(a))) / a[0]
    return np.cumsum((b - a * (b.sum() / a.sum()))[::-1])[::-1][1:]


@replaces(scipy.signal.filtfilt)
def _filtfilt(b: Any, a: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    b, a, x = np.atleast_1d(b), np.atleast_1d(a), np.moveaxis(np.asarray(x), axis, -1)
    edge = 0 if padtype is None else 3 * max(len(a), len(b)) if padlen is None else padlen
    if (
        padtype not in ("odd", "even", "constant", None)
        or max(len(a), len(b)) < 2
        or np.result_type(a, b, 1.0) != np.float64
    ):
        return NotImplemented
    if x.shape[-1] <= edge:
        raise ValueError(f"The length of the input vector x must be greater than padlen, which is {edge}.")
    ends, mirrored = (x[..., :1], x[..., -1:]), (x[..., edge:0:-1], x[..., -2 : -edge - 2 : -1])
    before, after = (
        2 * end - part if padtype == "odd" else part if padtype == "even" else end + 0 * part
        for end, part in zip(ends, mirrored, strict=True)
    )
    y, state = np.concatenate([before, x, after], -1), _steady_state(b, a)
    for _ in "ab":
        y = scipy.signal.lfilter(b, a, y, zi=state * y[..., :1])[0][..., ::-1]
    return np.moveaxis(y[..., edge : y.shape[-1] - edge], -1, axis)


@replaces(scipy.signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    sos, y = np.asarray(sos), np.asarray(x)
    if (
        sos.ndim != 2
        or sos.shape[1] != 6
        or not y.ndim
        or sos.dtype != np.float64
        or (zi is not None and len(zi) != len(sos))
    ):
        return NotImplemented
    if np.any(sos[:, 3] != 1):
        raise ValueError("sos[:, 3] should be all ones")
    finals = []
    for k in tuple(range(len(sos))):
        if zi is None:
            y = scipy.signal.lfilter(sos[k, :3], sos[k, 3:], y, axis)
        else:
            y, final = scipy.signal.lfilter(sos[k, :3], sos[k, 3:], y, axis, zi[k])
            finals.append(final)
    return y if zi is None else (y, np.stack(finals))
