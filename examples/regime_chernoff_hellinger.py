"""The Chernoff-Hellinger regime, where degrees grow as log n: which constants certify exact recovery?"""

import math

import sbmjax as sbm
from sbmjax import theory

n, between = 10_000, 1
certified = {}
for inside in 6, 12, 24, 400:
    model = sbm.PlantedPartition(inside * math.log(n) / n, between * math.log(n) / n, sbm.SizeWindow(2))
    bounds = theory.recovery_bound(model, n), theory.regimes.chernoff_hellinger(model, n).recovery
    print(f"p = {inside} log(n) / n", *bounds, sep="\n  ")
    certified[inside] = [bool(bound.value < 0.05) for bound in bounds]
assert certified == {6: [False, False], 12: [True, False], 24: [True, False], 400: [True, True]}
