"""The Kesten-Stigum regime, where degrees stay bounded: some nodes will be wrong, but how many at most?"""

from bisect import bisect_left

import sbmjax as sbm
from sbmjax import theory

n = 10_000
model = sbm.PlantedPartition(50 / n, 5 / n, sbm.SizeWindow(3))
radius = bisect_left(range(128), True, key=lambda radius: theory.recovery_bound(model, n, radius=radius).value <= 0.05)
paper = theory.regimes.kesten_stigum(model, n).recovery
print(f"On average, 95% of the posterior mass is within {radius} of the {n:,} nodes' true labels.")
print("The paper's closed form:", paper)
assert radius == 24
assert not paper.applies
