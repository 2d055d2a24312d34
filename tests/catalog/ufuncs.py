import numpy as np

from catalog import case

case(np.add, (3, 8), (8,))
case(np.exp, (16,))
