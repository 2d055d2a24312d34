import numpy as np

from numhlo import passes
from numhlo.ir import Builder, ops
from numhlo.ir import primitives as p
from numhlo.lowering import Target, lower
from numhlo.runtime.devices import resolve_device
from numhlo.runtime.executables import Executable


def test_off_the_cpu_only_the_last_write_to_an_element_remains():
    with Builder() as builder:
        indices = [ops.constant([2, 0, 2, 7, 0]), ops.constant([1, 1, 1, 0, 0])]
        builder.graph.results = [ops.scatter(ops.full((3, 2), 0.0, float), ops.constant(np.arange(1.0, 6)), indices)]
    graph = passes.tune(builder.graph, "gpu")
    write = graph.results[0].made_by(p.scatter)
    graph.results.append(write.inputs[2])
    executable = Executable(lower(graph, Target("cpu")), [x.type for x in graph.results], resolve_device("cpu"))
    result, rows = (np.array(x).tolist() for x in executable.run([]))
    assert result == [[5, 2], [0, 0], [0, 3]]
    assert rows == [3, 0, 2, 3, 0]
