"""The dense regime, where p and q stay fixed: how many nodes certify exact recovery?"""

import sbmjax as sbm
from sbmjax import theory

model = sbm.PlantedPartition(0.5, 0.1, sbm.SizeWindow(3))
needed = {method: theory.min_nodes(model, error=0.05, method=method) for method in ("closed_form", "summed", "sharp")}
for method, n in needed.items():
    print(f"{method:>12}: {n:,} nodes")
print("The paper's closed form at 1,000 nodes:", theory.regimes.dense(model, 1000).recovery)
print("The sharp bound there:", theory.recovery_bound(model, 1000))
assert needed["sharp"] < needed["summed"] < needed["closed_form"]
