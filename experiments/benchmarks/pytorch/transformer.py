"""Implements the tutorial's transformer in PyTorch, for one member or as an ensemble."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from experiments.benchmarks.pytorch.models import Arrays, Windows, masked_mean

_HEADS = 2


class _Network(nn.Module):
    """Maps one member's tokens of [batch, 20, 12] to its corrections of [batch, 10, 6]."""

    def __init__(self, params: Arrays, member: int, dropout: float, is_vmapped: bool) -> None:
        super().__init__()
        own = {name: x[member] for name, x in params.items()}
        self.dropout, self.is_vmapped, width = dropout, is_vmapped, len(own["Dense_0/bias"])

        def linear(*names: str) -> nn.Linear:
            bias = torch.cat([own[f"{name}/bias"].ravel() for name in names])
            kernels = [own[f"{name}/kernel"].reshape(-1, len(bias) // len(names)) for name in names]
            layer = nn.Linear(len(kernels[0]), len(bias))
            layer.load_state_dict({"weight": torch.cat(kernels, 1).T, "bias": bias})
            return layer

        def norm(name: str) -> nn.LayerNorm:
            layer = nn.LayerNorm(width, eps=1e-6)
            layer.load_state_dict({"weight": own[f"{name}/scale"], "bias": own[f"{name}/bias"]})
            return layer

        self.dense = nn.ModuleList(linear(f"Dense_{k}") for k in range(4))
        self.norms = nn.ModuleList(norm(f"LayerNorm_{k}") for k in range(2))
        self.qkv = linear(*(f"MultiHeadAttention_0/{x}" for x in ("query", "key", "value")))
        self.out = linear("MultiHeadAttention_0/out")
        self.positions = nn.Parameter(own["Embed_0/embedding"].clone())

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.dense[0](tokens) + self.positions
        by_head = self.qkv(self.norms[0](x)).unflatten(-1, (3, _HEADS, -1))
        query, key, value = by_head.permute(2, 0, 3, 1, 4)
        if self.is_vmapped:  # PyTorch's fused attention has no rule for `vmap` on a CPU.
            attended = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1) @ value
        else:
            attended = functional.scaled_dot_product_attention(query, key, value)
        x = x + functional.dropout(self.out(attended.transpose(1, 2).flatten(2)), self.dropout)
        hidden = functional.gelu(self.dense[1](self.norms[1](x)), approximate="tanh")
        x = x + functional.dropout(self.dense[2](hidden), self.dropout)
        return self.dense[3](x[:, 10:])


class OneTransformer(nn.Module):
    """Computes the training loss of one member of the transformer."""

    def __init__(self, arrays: Arrays, params: Arrays) -> None:
        super().__init__()
        self.windows = Windows(arrays)
        self.network = _Network(params, 0, float(arrays["settings/dropout"]), is_vmapped=False)

    def forward(self, video: Tensor, now: Tensor, viewing: Tensor) -> Tensor:
        """Return the loss of the first member's batch, with shape [1]."""
        tokens, change, valid = _examples(self.windows, video[0], now[0], viewing[0])
        return masked_mean((self.network(tokens) - change).square().sum(-1), valid)[None]


class BatchedTransformer(nn.Module):
    """Computes the training losses of all members, as an ensemble under `torch.vmap`."""

    def __init__(self, arrays: Arrays, params: Arrays) -> None:
        super().__init__()
        self.windows, dropout = Windows(arrays), float(arrays["settings/dropout"])
        count = len(params["Dense_0/bias"])
        members = [_Network(params, k, dropout, is_vmapped=True) for k in range(count)]
        stacked, _ = torch.func.stack_module_state(members)
        self.names, self.stacked = list(stacked), nn.ParameterList(stacked.values())
        self.skeleton = [copy.deepcopy(members[0]).to("meta")]  # In a list, it is no submodule.

    def forward(self, video: Tensor, now: Tensor, viewing: Tensor) -> Tensor:
        """Return each member's loss on its own batch."""

        def of_member(weights: dict[str, Tensor], tokens: Tensor) -> Tensor:
            return torch.func.functional_call(self.skeleton[0], weights, tokens)

        tokens, change, valid = _examples(self.windows, video, now, viewing)
        weights = dict(zip(self.names, self.stacked, strict=True))
        corrections = torch.vmap(of_member, randomness="different")(weights, tokens)
        return masked_mean((corrections - change).square().sum(-1), valid)


def _examples(
    windows: Windows, video: Tensor, now: Tensor, viewing: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the tokens, the future moments minus the last past second's, and the future's mask."""
    rows, valid = windows.own(now, viewing)
    own = windows.moments[rows]
    others, present = windows.others(video, now, viewing, first=0)
    audience = (others * present[..., None]).sum(-2) / present.sum(-1, keepdim=True).clamp(min=1)
    stay = own[..., 9:10, :].expand_as(own[..., 10:, :])
    tokens = torch.cat([torch.cat([own[..., :10, :], stay], -2), audience], -1)
    return tokens, own[..., 10:, :] - stay, valid[..., 10:]
