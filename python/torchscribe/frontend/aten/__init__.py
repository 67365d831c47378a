"""From a call on tensors to an operator of PyTorch's dispatcher."""
