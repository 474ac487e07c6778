"""Times the peer, a PyTorch implementation of a model, on fovjax's own weights and batches."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from experiments.benchmarks import peer_models, peer_transformer
from experiments.benchmarks.measure import Figures, peak_host_bytes, rates, timed

_MODELS: dict[str, Any] = {
    "one": peer_models.OneAME,
    "batched": peer_models.BatchedAME,
    "convlstm": peer_models.PeerConvLSTM,
    "one_transformer": peer_transformer.OneTransformer,
    "batched_transformer": peer_transformer.BatchedTransformer,
}


def train(path: str, model: str, steps: int, device: str, compiled: bool = False) -> Figures:
    """Time the training of a model's PyTorch implementation, for comparison with fovjax's.

    On a GPU, the whole step is replayed as one CUDA graph.

    Args:
        path: The file of data, initial weights and batches that `training.train` wrote.
        model: "one" trains a single member of `ame_location`, "batched" trains all of its members
            at once, and "convlstm" trains a single member of `convlstm`. "one_transformer" and
            "batched_transformer" are like the first two, for the tutorial's transformer.
        steps: The number of training steps in each timing. Nothing is validated between them.
        device: "cpu" or "cuda".
        compiled: Whether to use `torch.compile`.

    Returns:
        The `median`, `low` and `high` rates in windows a second over all trained members, the
        seconds of compiling and warming up (`compile_s`), the peak memory (`peak_bytes`), and
        PyTorch's `version`. `first_loss` lists each member's loss at the first step, and
        `round_loss` its mean loss over the first `steps` steps.
    """
    on_gpu = device == "cuda"
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")  # As JAX's default is.
    torch.backends.cudnn.benchmark = True
    with np.load(path) as file:
        widened = {k: x.astype(int) if x.dtype == np.int32 else x for k, x in file.items()}
        arrays = {k: torch.from_numpy(x) for k, x in widened.items()}
    params = {k.removeprefix("params/"): x for k, x in arrays.items() if k.startswith("params/")}
    network = _MODELS[model](arrays, params).to(device)
    if compiled:
        network.compile()
    batches = torch.stack([arrays[name] for name in ("video", "now", "viewing")], 1).to(device)
    batch, schedule = batches[0].clone(), arrays["learning_rate"].to(device)
    rate, weights = schedule[0].clone(), [x for x in network.parameters() if x.requires_grad]
    optimizer = torch.optim.Adam(weights, lr=rate, fused=True, capturable=on_gpu)

    def step() -> Tensor:
        optimizer.zero_grad()
        losses = network(*batch)
        losses.sum().backward()
        if model.startswith("batched"):
            _clip_each_member([x.grad for x in weights])
        else:
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        return losses.detach()

    ready, compile_seconds = timed(lambda: _prepared(step, weights, optimizer, on_gpu))
    indices = itertools.count()

    def advance() -> Tensor:
        losses = []
        for index in itertools.islice(indices, steps):
            batch.copy_(batches[index])
            rate.copy_(schedule[index])
            losses.append(ready().clone())
        return torch.stack(losses).cpu()

    first = advance()
    return rates(advance, first.numel() * batch.shape[-1], len(batches) // steps - 1) | {
        "compile_s": compile_seconds,
        "peak_bytes": torch.cuda.max_memory_allocated() if on_gpu else peak_host_bytes(),
        "first_loss": first[0].tolist(),
        "round_loss": first.mean(0).tolist(),
        "version": f"torch {torch.__version__}",
    }


def _clip_each_member(gradients: list[Tensor]) -> None:
    norms = torch.cat([x.flatten(1) for x in gradients], 1).norm(dim=1)
    scale = 1 / norms.clamp(min=1)
    for gradient in gradients:
        gradient.mul_(scale.view(-1, *[1] * (gradient.ndim - 1)))


def _prepared(
    step: Callable[[], Tensor], weights: list[Tensor], optimizer: torch.optim.Adam, on_gpu: bool
) -> Callable[[], Tensor]:
    """Return the step, warmed up and, on a GPU, captured as a CUDA graph.

    The weights and the optimiser are reset afterwards, so that warming up trains nothing.
    """
    first = [x.detach().clone() for x in weights]
    ready = _captured(step) if on_gpu else step
    ready()
    with torch.no_grad():
        torch._foreach_copy_(weights, first)
        torch._foreach_zero_([x for state in optimizer.state.values() for x in state.values()])
    return ready


def _captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Capture the step as a CUDA graph, and return a function that replays it."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        losses = step()

    def replay() -> Tensor:
        graph.replay()
        return losses

    return replay
