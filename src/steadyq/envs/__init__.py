"""Compiled environments, their spaces and their exact solutions."""
