"""One seed's agent, as pure functions: act, remember, update."""
