import copy

import catalog
import pytest
from oracle import assert_matches, outcome


@pytest.mark.parametrize("case", catalog.load(), ids=lambda case: case.name)
def test_matches_numpy(case):
    """The dtypes that NumPy accepts share one program, which is much quicker than one each."""

    def raises(arguments):
        return "raised" in outcome(case.call, copy.deepcopy(arguments))

    def each(function, argument_sets):
        return [function(*arguments) for arguments in argument_sets]

    accepted = [dtype for dtype in case.dtypes if not raises(case.arguments(dtype))]
    assert accepted, "NumPy rejects every dtype of this case"
    calls, alone = [], [case.arguments(dtype) for dtype in case.dtypes if dtype not in accepted]
    for edges in (False, True)[: 1 + case.edges]:
        sets = [case.arguments(dtype, edges) for dtype in accepted]
        alone += filter(raises, sets)
        calls.append((case.call, [case.arguments(d) if raises(s) else s for d, s in zip(accepted, sets, strict=True)]))
    assert_matches(each, *(lambda call=call: (call[0], copy.deepcopy(call[1])) for call in calls), slack=case.slack)
    assert_matches(case.call, *alone, slack=case.slack)
