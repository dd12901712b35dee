"""Dropout layers and Q-networks."""
