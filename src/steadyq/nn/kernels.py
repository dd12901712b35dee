"""Products, layer normalisation and convolutions for the CPU. `benchmarks/own_code.py` times them.

Inside a compiled loop, XLA runs the gradients of `lax.conv` about 20 times slower than outside one.
So a convolution is a gather of patches and a product, with its gradients written out.
"""

import math
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

CACHED_FLOATS = 2**19  # patches are made for a few images at a time, so that they stay in the cache
THIN = 8  # a matrix with a side no longer than this is not worth a library's packing
LARGE = 2**22  # multiplications
EPSILON = 1e-6  # added to a variance


@jax.custom_vjp
def product(x: Array, weight: Array) -> Array:
    """`x @ weight`, faster where there are only a few features or actions."""
    if _on_cpu(x) and len(x) == 1 and len(weight) > weight.shape[1]:
        return (weight.T @ x[0])[None]  # `Dense` stores such a weight transposed, and XLA would copy it
    return _thin_product(x, weight)


def _thin_product(left: Array, right: Array) -> Array:
    if not _on_cpu(left) or len(left) == 1:
        return left @ right
    if len(right) <= THIN:  # a few outer products fuse with the bias and the ReLU that follow
        return reduce(jnp.add, (left[:, i, None] * right[None, i] for i in range(len(right))))
    return (materialize(left) if len(left) <= THIN else left) @ right


def _product_gradients(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, weight = operands
    inputs, outputs = weight.shape
    if inputs > outputs:
        return _thin_product(cotangent, weight.T), _thin_product(cotangent.T, x).T
    # The fastest kernel takes no transposed left side, and only a large product repays making one.
    columns = _transposed(x) if len(x) * weight.size >= LARGE else x.T
    return _thin_product(cotangent, weight.T), _thin_product(columns, cotangent)


product.defvjp(lambda *given: (product(*given), given), _product_gradients)


def standardize(x: Array) -> Array:
    """Layer normalisation. On a CPU, a product with a vector is faster than a mean over each row."""
    if _on_cpu(x) and x.ndim == 2 and len(x) > 1:
        return _standardize(x)
    return jax.nn.standardize(x, epsilon=EPSILON)


@jax.custom_vjp
def _standardize(x: Array) -> Array:
    return _standardized(x)[0]


def _standardized(x: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    x = materialize(x)
    mean = _row_means(x)
    scale = materialize(lax.rsqrt(jnp.maximum(_row_means(x * x) - mean * mean, 0) + EPSILON))
    return (x - mean) * scale, (x, mean, scale)


def _standardize_gradient(saved: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array]:
    x, mean, scale = saved
    y = (x - mean) * scale
    return (scale * (cotangent - _row_means(cotangent) - y * _row_means(cotangent * y)),)


_standardize.defvjp(_standardized, _standardize_gradient)


def convolve(images: Array, weight: Array, bias: Array, kernel: int, stride: int) -> Array:
    """Unpadded, with channels last. `weight` has a row for each entry of a patch."""
    if _on_cpu(images):
        return _convolve(kernel, stride, images, weight, bias)
    filters, layout = weight.reshape(kernel, kernel, images.shape[-1], -1), ("NHWC", "HWIO", "NHWC")
    maps = lax.conv_general_dilated(images, filters, (stride, stride), "VALID", dimension_numbers=layout)
    return maps + bias[None, None]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _convolve(kernel: int, stride: int, images: Array, weight: Array, bias: Array) -> Array:
    def maps(some: Array) -> Array:
        patches = _patches(some, kernel, stride)
        return (patches.reshape(-1, len(weight)) @ weight + bias).reshape(*patches.shape[:3], -1)

    groups = _groups(images, kernel, stride)
    if groups == 1:
        return maps(materialize(images))
    return lax.collapse(lax.map(maps, images.reshape(groups, -1, *images.shape[1:])), 0, 2)


def _convolution_gradients(
    kernel: int, stride: int, operands: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array, Array]:
    images, weight = operands
    across = _transposed(weight)

    def add(sums: tuple[Array, Array], group: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        some, rows = group[0], group[1].reshape(-1, len(across))
        patches, columns = _patches(some, kernel, stride), _transposed(rows)
        of_some = _fold((rows @ across).reshape(patches.shape), some.shape, stride)
        return (sums[0] + columns @ patches.reshape(len(rows), -1), sums[1] + _row_sums(columns)), of_some

    zeros, groups = (jnp.zeros_like(across), jnp.zeros_like(weight[:1])), _groups(images, kernel, stride)
    if groups == 1:
        (of_weight, of_bias), of_images = add(zeros, (materialize(images), cotangent))
    else:
        grouped = tuple(x.reshape(groups, -1, *x.shape[1:]) for x in (images, cotangent))
        (of_weight, of_bias), of_images = lax.scan(add, zeros, grouped)
    return of_images.reshape(images.shape), _transposed(of_weight), of_bias


_convolve.defvjp(lambda *given: (_convolve(*given), given[2:4]), _convolution_gradients)


def materialize(x: Array) -> Array:
    """Compute `x` into memory. XLA would fuse it into its consumers, in a loop that a CPU runs slowly.

    XLA ignores an optimization barrier on the CPU, but it does not fuse across a branch.
    """
    return lax.cond(lax.optimization_barrier(True), lambda x: x, jnp.zeros_like, x) if _on_cpu(x) else x


def _on_cpu(x: Array) -> bool:
    """False on a GPU, and while tracing for export."""
    return jax.default_backend() == "cpu" and not any(map(jax.export.is_symbolic_dim, x.shape))


def _transposed(x: Array) -> Array:
    return materialize(materialize(x).T)


def _row_sums(x: Array) -> Array:
    return (x @ jnp.ones(x.shape[1], x.dtype))[None]  # several times faster than a sum


def _row_means(x: Array) -> Array:
    return _row_sums(x).T / x.shape[1]


def _groups(images: Array, kernel: int, stride: int) -> int:
    floats = math.prod(jax.eval_shape(lambda x: _patches(x, kernel, stride), images).shape[1:])
    fitting = range(1, max(CACHED_FLOATS // floats, 1) + 1)
    return len(images) // max(size for size in fitting if len(images) % size == 0)


def _patches(images: Array, kernel: int, stride: int) -> Array:
    """Of shape (batch, rows, columns, kernel, kernel × channels)."""
    batch, height, width, channels = images.shape
    rows, columns = (np.arange(0, size - kernel + 1, stride, dtype=np.int32) for size in (height, width))
    top_rows = (height * np.arange(batch, dtype=np.int32)[:, None] + rows).ravel()
    corners = np.stack(np.meshgrid(top_rows, columns * channels, indexing="ij"), axis=-1)
    return lax.gather(
        images.reshape(batch * height, width * channels),
        corners.reshape(batch, len(rows), len(columns), 2),
        lax.GatherDimensionNumbers(offset_dims=(3, 4), collapsed_slice_dims=(), start_index_map=(0, 1)),
        (kernel, kernel * channels),
        mode="promise_in_bounds",
    )


def _fold(patches: Array, shape: tuple[int, ...], stride: int) -> Array:
    """Add the patches back in place. In blocks of one stride, that is a sum of a few shifted copies."""
    (batch, height, width, channels), (rows, columns, kernel) = shape, patches.shape[1:4]
    reach = kernel // stride
    blocks = patches.reshape(batch, rows, columns, reach, stride, reach, stride * channels)
    total: Array = sum(  # type: ignore[assignment]
        jnp.pad(blocks[:, :, :, i, :, j], [(0, 0), (i, reach - 1 - i), (j, reach - 1 - j), (0, 0), (0, 0)])
        for i, j in np.ndindex(reach, reach)
    )
    covered = total.swapaxes(2, 3).reshape(batch, (rows + reach - 1) * stride, -1, channels)
    return jnp.pad(covered, [(0, 0), (0, height - covered.shape[1]), (0, width - covered.shape[2]), (0, 0)])
