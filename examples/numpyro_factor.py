"""`log_likelihood` as a factor in a NumPyro model: does affinity fall with the distance between known groups?"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions, infer

import sbmjax as sbm

distances = abs(np.arange(4)[:, None] - np.arange(4)[None])
graph, groups = sbm.simulate.blocks([40] * 4, 1 / (1 + np.exp(1 + 0.8 * distances)), key=jax.random.key(0))


def model():
    level, decay = (numpyro.sample(name, distributions.Normal(0, 2)) for name in ("level", "decay"))
    connectivity = jax.nn.sigmoid(level - decay * jnp.asarray(distances))
    numpyro.factor("graph", sbm.log_likelihood(sbm.BlockModel(), graph, groups, connectivity))


sampler = infer.MCMC(infer.NUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
sampler.run(jax.random.key(1))
decay = np.asarray(sampler.get_samples()["decay"])
print(f"decay = {decay.mean():.2f} ± {decay.std():.2f}, for a true value of 0.8.")
assert abs(decay.mean() - 0.8) < 4 * decay.std() < 0.3
