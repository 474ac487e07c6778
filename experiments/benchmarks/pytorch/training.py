"""Times a peer's training, on the weights and batches that fovjax trained on."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from experiments.benchmarks.bench import Row
from experiments.benchmarks.pytorch.models import BatchedAME, OneAME, OneConvLSTM
from experiments.benchmarks.pytorch.transformer import BatchedTransformer, OneTransformer
from experiments.benchmarks.timing import peak_host_bytes, rates, timed

# A class whose name begins with "One" trains the first member, and the others train all at once.
NETWORKS = {
    kind.__name__: kind
    for kind in (OneAME, BatchedAME, OneConvLSTM, OneTransformer, BatchedTransformer)
}


def train(path: Path, name: str, steps: int, platform: str, compiled: bool = False) -> Row:
    """Time the training of a peer. On a GPU, the whole step is replayed as one CUDA graph.

    Args:
        path: The file of data, initial weights and batches that fovjax's own timing wrote.
        name: The peer's key in `NETWORKS`.
        steps: The number of training steps in each timing. Nothing is validated between them.
        platform: "cpu" or "gpu".
        compiled: Whether to use `torch.compile`.

    Returns:
        A row in windows a second over all trained members. Beside its figures, `first_loss` lists
        each member's loss at the first step, and `round_loss` its mean over the first `steps`.
    """
    on_gpu = platform == "gpu"
    device = "cuda" if on_gpu else "cpu"
    torch.set_float32_matmul_precision("high" if on_gpu else "highest")  # As JAX's default is.
    torch.backends.cudnn.benchmark = True
    with np.load(path) as file:
        widened = {k: x.astype(int) if x.dtype == np.int32 else x for k, x in file.items()}
        arrays = {k: torch.from_numpy(x) for k, x in widened.items()}
    params = {k.removeprefix("params/"): x for k, x in arrays.items() if k.startswith("params/")}
    network = NETWORKS[name](arrays, params).to(device)
    if compiled:
        network.compile()
    batches = torch.stack([arrays[key] for key in ("video", "now", "viewing")], 1).to(device)
    batch, schedule = batches[0].clone(), arrays["learning_rate"].to(device)
    rate, weights = schedule[0].clone(), [x for x in network.parameters() if x.requires_grad]
    optimizer = torch.optim.Adam(weights, lr=rate, fused=True, capturable=on_gpu)

    def step() -> Tensor:
        optimizer.zero_grad()
        losses = network(*batch)
        losses.sum().backward()
        if name.startswith("Batched"):
            _clip_each_member([x.grad for x in weights])
        else:
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        return losses.detach()

    ready, compile_seconds = timed(_prepared, step, weights, optimizer, on_gpu)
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
