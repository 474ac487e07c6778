"""Implements `ame_location` and `convlstm` in PyTorch, starting from fovjax's weights.

The models gather their own windows, as fovjax's training step does. The benchmark's traces have no
gaps, so they skip the filling of gaps that fovjax always does.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

Arrays = Mapping[str, Tensor]


class Windows(nn.Module):
    """Holds a corpus on the device, and gathers windows from it.

    A window is given by the index of its `video`, the first frame of its future (`now`), and the
    index of the target's `viewing`. These tensors may have any shape, written as `...` below.
    """

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        for name in ("frames", "moments", "recorded", "offset", "length", "audience"):
            self.register_buffer(name, arrays[name])
        self.register_buffer("seconds", torch.arange(-10, 10))

    def own(self, now: Tensor, viewing: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows of the target's 10 past and 10 future seconds, and which are valid.

        Both are [..., 20]. The rows index `frames`, which has a second's 30 directions, and
        `moments`, which has their mean and STD.
        """
        second = (now // 30)[..., None] + self.seconds
        rows = self.offset[viewing][..., None] + second
        return rows, (second < self.length[viewing][..., None]) & self.recorded[rows]

    def others(
        self, video: Tensor, now: Tensor, viewing: Tensor, first: int = 10
    ) -> tuple[Tensor, Tensor]:
        """Return the other viewers' mean and STD in each second from `first` on, and a mask.

        The values are [..., seconds, others, 6]. The mask is [..., seconds, others], and true where
        a viewing is not the target's and has a valid second. The future begins with second 10.
        """
        audience = self.audience[video][..., None, :]
        second = ((now // 30)[..., None] + self.seconds[first:])[..., None]
        index = self.offset[audience] + second
        valid = (audience != viewing[..., None, None]) & (second < self.length[audience])
        return self.moments[index], valid & self.recorded[index]


def _update(gates: Tensor, cell: Tensor, dim: int = -1) -> tuple[Tensor, Tensor]:
    """Return an LSTM's new hidden state and cell, given its four gates along the axis `dim`."""
    i, f, g, o = gates.chunk(4, dim)
    cell = torch.sigmoid(f + 1) * cell + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(cell), cell


def _attend(
    guess: Tensor, query: Tensor, back: Tensor, bias: Tensor, others: Tensor, valid: Tensor
) -> Tensor:
    """Mix the decoder's guess with the other viewers, as `fovjax.models.heads.by_location` does.

    `query` is the embedded guess, and `bias` is the embedding's bias. `back` is the query times the
    transposed embedding matrix, which saves embedding each other viewer.
    """
    similarity = (others @ back[..., None])[..., 0] + (query * bias).sum(-1, keepdim=True)
    own = (query * query).sum(-1, keepdim=True)
    weights = torch.cat([own, similarity.masked_fill(~valid, -torch.inf)], -1).softmax(-1)
    return weights[..., :1] * guess + (weights[..., None, 1:] @ others)[..., 0, :]


def masked_mean(losses: Tensor, valid: Tensor) -> Tensor:
    """Return the mean of the valid losses over the last two axes, the windows and the seconds."""
    return (losses * valid).sum((-2, -1)) / valid.sum((-2, -1))


class OneAME(nn.Module):
    """Computes the training loss of one member of `ame_location`.

    The encoder is `nn.LSTM`, which is cuDNN on a GPU. The decoder feeds its outputs back, so it
    runs `nn.LSTMCell` one second at a time.
    """

    def __init__(self, arrays: Arrays, params: Arrays) -> None:
        super().__init__()
        self.windows, width = Windows(arrays), params["projection_kernel"].shape[1]
        self.encoder, self.decoder = nn.LSTM(90, width, batch_first=True), nn.LSTMCell(6, width)
        self.projection = nn.Linear(width, 6)
        self.embedding = nn.Linear(6, params["embedding_bias"].shape[1])
        forget = torch.eye(4)[1].repeat_interleave(width)
        with torch.no_grad():
            for name, suffix in (("encoder", "_l0"), ("decoder", "")):
                layer, kernel = getattr(self, name), params[f"{name}0_kernel"][0].T
                getattr(layer, f"weight_ih{suffix}").copy_(kernel[:, :-width])
                getattr(layer, f"weight_hh{suffix}").copy_(kernel[:, -width:])
                getattr(layer, f"bias_ih{suffix}").copy_(params[f"{name}0_bias"][0])
                getattr(layer, f"bias_hh{suffix}").copy_(forget).requires_grad_(False)
            for name in ("projection", "embedding"):
                getattr(self, name).weight.copy_(params[f"{name}_kernel"][0].T)
                getattr(self, name).bias.copy_(params[f"{name}_bias"][0])

    def forward(self, video: Tensor, now: Tensor, viewing: Tensor) -> Tensor:
        """Return the loss of the first member's batch, with shape [1]."""
        video, now, viewing = video[0], now[0], viewing[0]
        rows, valid = self.windows.own(now, viewing)
        past, own = self.windows.frames[rows[..., :10]], self.windows.moments[rows[..., 9:]]
        others, present = self.windows.others(video, now, viewing)
        _, (hidden, cell) = self.encoder(past.flatten(2))
        state, outputs, embedding = (hidden[0], cell[0]), [own[:, 0]], self.embedding
        for t in range(10):
            state = self.decoder(outputs[-1], state)
            guess = self.projection(state[0])
            query = embedding(guess)
            back = query @ embedding.weight
            outputs.append(_attend(guess, query, back, embedding.bias, others[:, t], present[:, t]))
        errors = (torch.stack(outputs[1:], 1) - own[:, 1:]).square().sum(-1)
        return masked_mean(errors, valid[:, 10:])[None]


class BatchedAME(nn.Module):
    """Computes the training losses of all members of `ame_location` with batched matrix products.

    The encoder's inputs are projected for all seconds before its loop.
    """

    def __init__(self, arrays: Arrays, params: Arrays) -> None:
        super().__init__()
        self.windows = Windows(arrays)
        self.p = nn.ParameterDict({k: x[:, None] if x.ndim == 2 else x for k, x in params.items()})

    def forward(self, video: Tensor, now: Tensor, viewing: Tensor) -> Tensor:
        """Return each member's loss on its own batch."""
        p, (members, batch) = self.p, now.shape
        rows, valid = self.windows.own(now, viewing)
        past, own = self.windows.frames[rows[..., :10]], self.windows.moments[rows[..., 9:]]
        others, present = self.windows.others(video, now, viewing)
        by_input, by_state = p["encoder0_kernel"].tensor_split([90], 1)
        past = past.reshape(members, batch * 10, 90)
        inputs = torch.baddbmm(p["encoder0_bias"], past, by_input).view(members, batch, 10, -1)
        hidden = cell = past.new_zeros(members, batch, by_state.shape[1])
        for gates in inputs.unbind(2):
            hidden, cell = _update(torch.baddbmm(gates, hidden, by_state), cell)
        outputs = [own[:, :, 0]]
        for t in range(10):
            both = torch.cat([outputs[-1], hidden], -1)
            gates = torch.baddbmm(p["decoder0_bias"], both, p["decoder0_kernel"])
            hidden, cell = _update(gates, cell)
            guess = torch.baddbmm(p["projection_bias"], hidden, p["projection_kernel"])
            query = torch.baddbmm(p["embedding_bias"], guess, p["embedding_kernel"])
            back = query @ p["embedding_kernel"].mT
            known = others[:, :, t], present[:, :, t]
            outputs.append(_attend(guess, query, back, p["embedding_bias"], *known))
        errors = (torch.stack(outputs[1:], 2) - own[:, :, 1:]).square().sum(-1)
        return masked_mean(errors, valid[:, :, 10:])


class _Conv(nn.Module):
    """A convolution that wraps in longitude and pads the poles with zeros."""

    def __init__(self, params: Arrays, name: str) -> None:
        super().__init__()
        self.weight = nn.Parameter(params[f"{name}_kernel"][0].permute(3, 2, 0, 1).contiguous())
        self.bias = nn.Parameter(params[f"{name}_bias"][0].clone())

    def forward(self, x: Tensor) -> Tensor:
        margin = self.weight.shape[-1] // 2
        x = torch.cat([x[..., -margin:], x, x[..., :margin]], -1)
        x = x.contiguous(memory_format=torch.channels_last)
        return functional.conv2d(x, self.weight, self.bias, padding=(margin, 0)).float()


class _Cell(nn.Module):
    def __init__(self, params: Arrays, name: str) -> None:
        super().__init__()
        self.conv = _Conv(params, name)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        return _update(self.conv(torch.cat([x, hidden], 1)), cell, 1)


class OneConvLSTM(nn.Module):
    """Computes the training loss of one member of `convlstm`."""

    def __init__(self, arrays: Arrays, params: Arrays) -> None:
        super().__init__()
        self.windows, depth = Windows(arrays), sum(k.startswith("encoder") for k in params) // 2
        self.encoder = nn.ModuleList(_Cell(params, f"encoder{k}") for k in range(depth))
        self.decoder = nn.ModuleList(_Cell(params, f"decoder{k}") for k in range(depth))
        self.output = nn.Sequential(_Conv(params, "output0"), nn.ReLU(), _Conv(params, "output1"))
        self.register_buffer("blur", arrays["blur"])
        self.register_buffer("lon", torch.arange(-175.0, 180, 10))
        self.register_buffer("lat", torch.arange(85.0, -90, -10))
        self.to(memory_format=torch.channels_last)

    def compile(self) -> None:
        """Compile each cell and the output layers separately, as the whole model takes minutes."""
        torch._dynamo.config.recompile_limit = 64
        for part in (*self.encoder, *self.decoder, self.output):
            part.compile(dynamic=False)

    def forward(self, video: Tensor, now: Tensor, viewing: Tensor) -> Tensor:
        """Return the loss of the first member's batch, with shape [1]."""
        rows, valid = self.windows.own(now[0], viewing[0])
        maps = self._heatmaps(self.windows.frames[rows])
        sizes = [(len(maps), len(cell.conv.bias) // 4, 18, 36) for cell in self.encoder]
        empty = (maps.new_zeros(size).to(memory_format=torch.channels_last) for size in sizes)
        state = [(zeros, zeros) for zeros in empty]
        logits, x = [], maps[:, 9:10]
        with torch.autocast("cuda", torch.bfloat16, enabled=maps.is_cuda, cache_enabled=False):
            for t in range(10):
                self._step(self.encoder, maps[:, t : t + 1], state)
            for _ in range(10):
                self._step(self.decoder, x, state)
                logits.append(self.output(torch.cat([hidden for hidden, _ in state], 1)) - 1.6)
                x = logits[-1].sigmoid()
        predicted, true = torch.cat(logits, 1), maps[:, 10:]
        losses = functional.binary_cross_entropy_with_logits(predicted, true, reduction="none")
        return masked_mean(losses.mean((2, 3)), valid[:, 10:])[None]

    @staticmethod
    def _step(cells: nn.ModuleList, x: Tensor, state: list[tuple[Tensor, ...]]) -> None:
        for k, cell in enumerate(cells):
            state[k] = cell(x, *state[k])
            x = state[k][0]

    def _heatmaps(self, frames: Tensor) -> Tensor:
        """Draw each second's frames as a blurred heatmap, as `fovjax.geometry.heatmaps` does."""
        x, y, z = frames[..., None].unbind(-2)
        up = (self.lat - torch.atan2(z, torch.hypot(x, y)).rad2deg()) / 45
        right = ((self.lon - torch.atan2(y, x).rad2deg() + 180) % 360 - 180) / 60
        rows, columns = (((v > -1) & (v <= 1)).float() for v in (up, right))
        return torch.einsum("bsri,irj->bsrj", rows.mT @ columns / 30, self.blur)
