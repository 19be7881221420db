"""lingCNN in PyTorch, as a peer for the speed benchmark. It reads the same store and has the same shape."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from lingtext.core.blocks import Batch
from lingtext.core.settings import Settings
from lingtext.extraction.batches import Schedule, Shape, gather
from lingtext.extraction.dataset import Dataset


class TorchLingCNN(nn.Module):
    def __init__(self, config: Settings, store: Dataset, sparse: bool, compiled: bool) -> None:
        super().__init__()
        self.kinds = {kind: [b for b in store.blocks if b.kind == kind] for kind in ("ids", "token", "dense")}
        width = {kind: sum(block.width for block in blocks) for kind, blocks in self.kinds.items()}
        model, size = config.model, config.vectors.size
        self.table = nn.Embedding(width["ids"], size, sparse=sparse)
        nn.init.uniform_(self.table.weight, -0.1, 0.1)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(size + width["token"], model.filters, w, padding=w - 1) for w in model.widths
        )
        self.dropout = nn.Dropout(model.dropout)
        self.output = nn.Linear(len(model.widths) * model.filters + width["dense"], len(store.labels))
        self.loss = torch.compile(self._loss, dynamic=False) if compiled else self._loss

    def forward(self, batch: Batch) -> torch.Tensor:
        """Returns the batch's mean loss."""
        ids, per_token, per_text = (
            torch.cat([torch.from_numpy(batch.blocks[block.name]) for block in blocks], dim=-1)
            for blocks in self.kinds.values()
        )
        lengths, labels = torch.from_numpy(batch.lengths), torch.from_numpy(batch.labels).long()
        return self.loss(self.table(ids), per_token, per_text, lengths[:, None], labels)

    def _loss(
        self,
        vectors: torch.Tensor,
        per_token: torch.Tensor,
        per_text: torch.Tensor,
        lengths: torch.Tensor,
        labels: torch.Tensor,
    ) -> torch.Tensor:
        """All that follows the table, which `torch.compile` cannot take because its gradient is sparse."""
        return nn.functional.cross_entropy(self.logits(vectors, per_token, per_text, lengths), labels)

    def logits(
        self, vectors: torch.Tensor, per_token: torch.Tensor, per_text: torch.Tensor, lengths: torch.Tensor
    ) -> torch.Tensor:
        """Maps the token blocks [rows, length, width], the dense ones and `lengths` [rows, 1] to [rows, classes]."""
        length, device = vectors.shape[1], vectors.device
        in_text = torch.arange(length, device=device) < lengths
        tokens = torch.cat([vectors * in_text[..., None], per_token], dim=-1).transpose(1, 2)
        pooled = []
        for convolution in self.convolutions:
            responses = convolution(tokens)  # [rows, filters, windows]
            padding = torch.arange(responses.shape[2], device=device) >= lengths + responses.shape[2] - length
            pooled.append(responses.masked_fill_(padding[:, None], -torch.inf).max(dim=2).values)
        return self.output(torch.cat([self.dropout(torch.cat(pooled, dim=1).relu()), per_text], dim=1))


class TorchTrainer:
    """Plain: dense table updates, and every batch as long as the longest text.

    Tuned: sparse table updates, and the very batches, bucketed by length, that lingtext trains on.
    Compiled: `torch.compile` makes a program for each shape of batch, as JAX does.
    """

    def __init__(self, config: Settings, store: Dataset, tuned: bool, compiled: bool = False) -> None:
        torch.sparse.check_sparse_tensor_invariants.disable()
        torch.compiler.config.recompile_limit = 64  # past its default, further shapes would run uncompiled
        self.model, self.tuned = TorchLingCNN(config, store, sparse=tuned, compiled=compiled), tuned
        self.schedule = Schedule(store.splits["train"], config.train.batch_size, 1, 1, config.seed)
        table, *rest = self.model.parameters()
        # PyTorch cannot decay a sparse table, so the tuned version is spared that work.
        groups = [{"params": [table], "weight_decay": 0 if tuned else config.train.l2}, {"params": rest}]
        self.optimizer = torch.optim.Adagrad(groups, config.train.learning_rate, weight_decay=config.train.l2)

    def train_epoch(self, epoch: int) -> float:
        """Returns the mean loss."""
        losses = []
        for batch in self._batches(epoch):
            self.optimizer.zero_grad()
            loss = self.model(batch)
            loss.backward()
            self.optimizer.step()
            losses.append(loss.item())
        return float(np.mean(losses))

    def _batches(self, epoch: int) -> Iterator[Batch]:
        features = self.schedule.features
        longest = int(features.lengths.max())
        for rows, shape in zip(*self.schedule.plan(epoch), strict=True):
            yield gather(features, rows[rows >= 0], shape if self.tuned else Shape(longest))
