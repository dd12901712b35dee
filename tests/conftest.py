import jax
from hypothesis import settings

jax.config.update("jax_num_cpu_devices", 2)  # they stand in for several GPUs
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")  # a GPU would round products to 10 bits

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
