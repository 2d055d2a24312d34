import numpy as np
from scipy import special

from catalog import REALS, case

DOUBLE = (np.float64,)


def cases(names, *shapes, **options):
    for name in names.split():
        case(getattr(special, name), *shapes, **{"dtypes": DOUBLE, **options})


cases("erf erfc expit ndtr", (20,), dtypes=REALS)
cases("log_expit expm1 exp2 exp10 cbrt exprel softplus gamma rgamma gammaln digamma", (20,), domain=(-6, 6))
cases("erfcx log_ndtr", (40,), domain=(-20, 20))
cases("i0 i1 i0e i1e j0 j1", (40,), domain=(-50, 50))
cases("erfinv erfcinv ndtri logit log1p entr loggamma", (20,), domain=(0.02, 0.98))
cases("xlogy xlog1py rel_entr kl_div huber", (6, 14), (14,), domain=(0.1, 3))
cases("gammainc gammaincc", (6, 14), (14,), domain=(0.1, 50))
cases("beta betaln", (6, 14), (14,), domain=(0.1, 50), edges=False)
cases("comb", (6, 14), (14,), domain=(-1, 40), dtypes=(np.int64, np.float64), edges=False, smooth=False)
cases("factorial", (14,), domain=(-2, 30), dtypes=(np.int64, np.float64), edges=False)
case(special.polygamma, (14,), call=lambda x: special.polygamma(2, x), domain=(0.5, 9), dtypes=DOUBLE, edges=False)
for function in (special.softmax, special.log_softmax, special.logsumexp):
    case(function, (7, 2), call=lambda x, f=function: (f(x), f(x, axis=1)), dtypes=DOUBLE)
case(
    special.logsumexp,
    (3, 4),
    (4,),
    call=lambda a, b: (special.logsumexp(a, 1, b, True, True), special.logsumexp(a, 0, b)),
    dtypes=DOUBLE,
    edges=False,
)
