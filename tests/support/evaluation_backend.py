"""A researcher's own back-end, in a module that nothing else imports."""

from torch import nn


class Identity(nn.Module):
    def __init__(self, config, channels, activation):
        super().__init__()
        self.width = channels

    def forward(self, x, mask):
        return x
