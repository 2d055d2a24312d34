import numpy as np

from catalog import FLOATS, NUMBERS, case

ONE = (np.float64,)


def sort_in_place(x):
    y = x.copy()
    y[1:].sort(axis=0)
    return y


def partition_in_place(x):
    y = x.copy()
    y.partition(3)
    return y[3], np.sort(y[:3])


def search_both_sides(a, v):
    a = np.sort(a)
    return np.searchsorted(a, v), a.searchsorted(a, "right"), a[:9].searchsorted(a), a[a != 1].searchsorted(v[0, 0])


case(np.sort, (3, 7), dtypes=(*NUMBERS, np.bool_, np.uint64, np.float16))
case(np.sort, (3, 5), call=lambda x: (np.sort(x, 0), np.sort(x, None), np.sort(x[x > 0]), np.sort(x[:0])), dtypes=ONE)
case(np.ndarray.sort, (4, 3), call=sort_in_place, dtypes=ONE)
case(np.argsort, (4, 5), call=lambda x: (np.argsort(x, stable=True), x.argsort(0, "stable")))
case(np.sort_complex, (9,))
case(np.lexsort, (3, 12), call=lambda x: np.lexsort((x[0], np.floor(x[1]), x[2] > 0)), dtypes=FLOATS)
case(np.partition, (2, 7), call=lambda x: np.partition(x, [1, -2])[:, [1, -2]], dtypes=ONE)
case(np.partition, (7,), call=lambda x: np.sort(np.partition(x, 6 + np.isnan(x).sum())), dtypes=ONE)
case(np.ndarray.partition, (7,), call=partition_in_place, dtypes=ONE)
case(np.argpartition, (9,), call=lambda x: np.sort(np.argpartition(x, 3)[:3]), dtypes=ONE, edges=False)
case(np.searchsorted, (40,), (2, 6), call=search_both_sides, dtypes=(np.int8, np.float64, np.complex128))
case(np.searchsorted, (8,), (5,), call=lambda a, v: np.searchsorted(a, v, sorter=np.argsort(a)), dtypes=ONE)
