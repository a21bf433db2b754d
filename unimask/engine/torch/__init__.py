"""The torch back end: the formula of `operands.py` in ordinary differentiable torch, for any device."""
