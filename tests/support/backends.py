"""A back-end as a researcher would write one, outside lipray."""

from torch import nn


class PerFrame(nn.Module):
    def __init__(self, config, channels, activation):
        super().__init__()
        self.width = config.reduced
        self.layer = nn.Linear(channels, self.width)

    def forward(self, x, mask):
        return self.layer(x).relu()
