"""DQN's loss, gradient and update in float64 NumPy, with the derivatives worked by hand."""

import jax
import numpy as np


def layers_of(body):
    return [(np.float64(layer.weight), np.float64(layer.bias)) for layer in body.layers]


def forward(layers, x, noises=None):
    """The Q-values, and each layer's input before and after its noise."""
    inputs = []
    for depth, (weight, bias) in enumerate(layers):
        x = np.maximum(x, 0) if depth else np.float64(x)
        inputs.append((x, x * noises[depth] if noises else x))
        x = inputs[-1][1] @ weight + bias
    return x, inputs


def loss_and_gradient(online, target, batch, huber=False, noises=None):
    """Also returns the gradient with respect to each layer's noise."""
    observation, action, reward, discount, successor = map(np.asarray, jax.tree.leaves(batch[:5]))
    wanted = reward + discount * forward(target, successor)[0].max(1)
    q, inputs = forward(online, observation, noises)
    rows = np.arange(len(q))
    error = q[rows, action] - wanted
    losses = np.where(abs(error) < 1, error**2 / 2, abs(error) - 0.5) if huber else error**2

    upstream = np.zeros_like(q)
    upstream[rows, action] = (np.clip(error, -1, 1) if huber else 2 * error) / len(q)
    gradient, noise_gradient = [], []
    for depth in reversed(range(len(online))):
        clean, noisy = inputs[depth]
        gradient.insert(0, (noisy.T @ upstream, upstream.sum(0, keepdims=True)))
        upstream = upstream @ online[depth][0].T
        noise_gradient.insert(0, upstream * clean)
        upstream = upstream * (noises[depth] if noises else 1) * (clean > 0)
    return losses.mean(), gradient, noise_gradient


def adam(weight, gradient, mean, square, count, learning_rate):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
    step = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
    return weight - learning_rate * step, mean, square


def flat(layers):
    return np.concatenate([array.ravel() for layer in layers for array in layer])


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
