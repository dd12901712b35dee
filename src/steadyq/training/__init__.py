"""Drivers that run the agent in an environment, and evaluation."""
