import gzip
import json

import numpy as np
import pytest

import numhlo


def activation(x):
    return np.tanh(np.sort(x))


@numhlo.compile
def network(w, x):
    hidden = w @ x
    return activation(hidden)


def events_of(profile):
    with gzip.open(profile.perfetto) as file:
        return [event for event in json.load(file)["traceEvents"] if event.get("ph") == "X"]


@pytest.mark.engine("xla")
def test_both_files_have_the_users_names_and_lines(tmp_path):
    w, x = np.ones((200, 200)), np.ones(200)
    network(w, x)
    with numhlo.profile(tmp_path / "logs") as profile:
        for _ in range(3):
            network(w, x)
    assert network.cache_info().compilations == 1
    events, line = events_of(profile), activation.__code__.co_firstlineno + 1
    calls = [event for event in events if event["name"] == "network"]
    named = [event for event in events if event["name"].startswith(f"activation (test_profiling.py:{line}) ")]
    assert len(calls) == 3 and len(named) >= 3
    for event in named:
        assert f"{__file__}:{line} in activation" in event["args"]["source"]
        assert any(call["ts"] - 0.01 <= event["ts"] <= call["ts"] + call["dur"] for call in calls)

    from jax.profiler import ProfileData  # XProf's own reader

    planes = ProfileData.from_file(str(profile.xplane)).planes
    recorded = [event for plane in planes for track in plane.lines for event in track.events]
    assert sum(event.name == "network" for event in recorded) == 3
    assert any(f":{line} in activation" in dict(event.stats).get("source", "") for event in recorded)
    assert profile.xplane.parents[1] == tmp_path / "logs" / "plugins" / "profile"


def test_an_error_still_writes_the_profile_and_runs_never_overwrite(tmp_path):
    with pytest.raises(KeyError), numhlo.profile(tmp_path) as first:
        with pytest.raises(numhlo.NumhloError, match="already"), numhlo.profile(tmp_path):
            pass
        numhlo.compile(activation)(np.ones(3))
        raise KeyError
    with numhlo.profile(tmp_path) as second:
        pass
    assert "activation" in {event["name"] for event in events_of(first)} and second.xplane != first.xplane
