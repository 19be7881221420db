"""The same networks in PyTorch: eager, compiled, and on a GPU replayed as CUDA graphs.

Their batches are on the device before the clock starts. They have one shape, and tables get dense updates, as a CUDA
graph needs. Products are float32, like lingtext's.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from experiments.speed.torch_lingcnn import TorchLingCNN
from lingtext.core.blocks import Bag
from lingtext.extraction.batches import Schedule, gather
from lingtext.extraction.feeds import Rows
from lingtext.models.transformer import Architecture
from lingtext.training.learner import Learner

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_TEXTS_IN_FORWARD_PASS = 512
torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True

Step = Callable[..., Tensor]
Work = Callable[[int], object]


class _Cnn(nn.Module):
    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.network = TorchLingCNN(learner.settings, learner.data, sparse=False, compiled=False)

    def forward(self, lengths: Tensor, ids: Tensor, per_token: Tensor, per_text: Tensor) -> Tensor:
        return self.network.logits(self.network.table(ids), per_token, per_text, lengths[:, None])


class _Mlp(nn.Module):
    def __init__(self, learner: Learner) -> None:
        super().__init__()
        (sparse, dense), (hidden,) = learner.blocks, learner.head.hidden
        self.table, self.first = nn.Embedding(sparse.width, hidden), nn.Linear(dense.width, hidden)
        self.rest = nn.Sequential(
            nn.ReLU(), nn.Dropout(learner.head.dropout), nn.Linear(hidden, len(learner.data.labels))
        )
        nn.init.uniform_(self.table.weight, -0.01, 0.01)

    def forward(self, _: Tensor, ids: Tensor, values: Tensor, owners: Tensor, dense: Tensor) -> Tensor:
        sums = nn.functional.pad(self.first(dense), (0, 0, 0, 1))  # the last row owns the padding
        return self.rest(sums.index_add(0, owners, self.table(ids) * values[:, None])[:-1])


def epochs(learner: Learner) -> dict[str, Work | str]:
    """Returns, for each mode, an epoch of the learner's network with a pass over dev, or why that mode failed."""
    train = _batches(learner, learner.schedule)
    dev = [
        inputs
        for _, *inputs in _batches(learner, Schedule(learner.splits["dev"], _TEXTS_IN_FORWARD_PASS, 1, 1, seed=0))
    ]

    def build(compiled: bool, graphed: bool) -> Work:
        network = (_Mlp(learner) if any(learner.head.hidden) else _Cnn(learner)).to(_DEVICE)
        weights = list(network.parameters())
        squares = [torch.zeros_like(weight) for weight in weights]

        def loss(labels: Tensor, *inputs: Tensor) -> Tensor:
            return nn.functional.cross_entropy(network(*inputs), labels.long())

        def adagrad(gradients: list[Tensor]) -> None:
            """`torch.optim.Adagrad` counts its steps on the host, which a graph cannot replay."""
            gradients = list(torch._foreach_add(gradients, weights, alpha=learner.train.l2))
            torch._foreach_addcmul_(squares, gradients, gradients)
            roots = torch._foreach_sqrt(torch._foreach_add(squares, learner.train.adagrad_epsilon))
            torch._foreach_addcdiv_(weights, gradients, roots, value=-learner.train.learning_rate)

        forward: Step
        forward, update, predict = (
            torch.compile(f, dynamic=False) if compiled else f for f in (loss, adagrad, network)
        )

        def step(*batch: Tensor) -> Tensor:
            value = forward(*batch)
            assert value is not None
            gradients = torch.autograd.grad(value, weights)
            with torch.no_grad():
                update(list(gradients))
            return value.detach()

        run_step = _graphed(step, train[0]) if graphed else step
        network.eval()
        run_forward = _graphed(torch.no_grad()(predict), dev[0]) if graphed else torch.no_grad()(predict)

        def epoch(_: int) -> Tensor:
            network.train()
            for batch in train:
                run_step(*batch)
            network.eval()
            return torch.cat([run_forward(*batch).clone() for batch in dev]).cpu()

        return epoch

    return _in_every_mode(build)


def encoding(architecture: Architecture, ids: np.ndarray) -> dict[str, Work | str]:
    """Returns, for each mode, the mean-pooled encoding of int32 `ids` [texts, length], or why that mode failed."""
    size = min(_TEXTS_IN_FORWARD_PASS, len(ids))
    batches = torch.from_numpy(np.resize(ids, (len(ids) + -len(ids) % size, ids.shape[1]))).to(_DEVICE).split(size)

    def build(compiled: bool, graphed: bool) -> Work:
        shape = architecture.size, architecture.heads, architecture.inner
        layer = nn.TransformerEncoderLayer(*shape, activation="gelu", batch_first=True)
        layers = nn.TransformerEncoder(layer, architecture.layers, enable_nested_tensor=False, mask_check=False)
        table = nn.Embedding(architecture.pieces, architecture.size)
        nn.ModuleList([layers, table]).to(_DEVICE).eval()

        def encode(ids: Tensor) -> Tensor:
            states, present = layers(table(ids.clamp(min=0)), src_key_padding_mask=ids < 0), (ids >= 0)[..., None]
            return (states * present).sum(dim=1) / present.sum(dim=1)

        step = torch.no_grad()(torch.compile(encode, dynamic=False) if compiled else encode)
        run = _graphed(step, [batches[0]]) if graphed else step
        return lambda _: torch.cat([run(batch).clone() for batch in batches]).cpu()

    return _in_every_mode(build)


def _batches(learner: Learner, schedule: Schedule) -> list[list[Tensor]]:
    """Returns each batch of an epoch as its labels, its lengths and then its blocks' arrays, on the device."""
    epoch = Rows.of(schedule, 0)
    batch = gather(schedule.features, epoch.rows, epoch.shape)
    blocks = (batch.blocks[block.name] for block in learner.blocks)
    arrays = [batch.labels, batch.lengths, *itertools.chain(*(b if isinstance(b, Bag) else [b] for b in blocks))]
    return list(map(list, zip(*(torch.from_numpy(array).to(_DEVICE) for array in arrays), strict=True)))


def _graphed(step: Step, example: Sequence[Tensor]) -> Step:
    """Records a step as a CUDA graph. Each replay overwrites the result of the one before."""
    inputs, side, graph = [tensor.clone() for tensor in example], torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # compilation and cuDNN's search must be over before the recording
        for _ in range(3):
            step(*inputs)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = step(*inputs)

    def replay(*given: Tensor, _: Step = step) -> Tensor:  # the graph reads tensors that only `step` keeps alive
        torch._foreach_copy_(inputs, given)
        graph.replay()
        return result

    return replay


def _in_every_mode(build: Callable[[bool, bool], Work]) -> dict[str, Work | str]:
    modes = {"eager": (False, False), "compiled": (True, False)}
    if _DEVICE == "cuda":
        modes |= {"with CUDA graphs": (False, True), "compiled, with CUDA graphs": (True, True)}
    peers: dict[str, Work | str] = {}
    for mode, options in modes.items():
        try:
            work = peers[f"PyTorch on {_DEVICE}, {mode}"] = build(*options)
            work(0)
        except RuntimeError as error:  # one mode's failure is a row of the table, and the other rows are still wanted
            peers[f"PyTorch on {_DEVICE}, {mode}"] = f"failed: {str(error).strip().splitlines()[0]}"
    return peers
