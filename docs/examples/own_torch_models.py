"""A ranker with attention (DIN) and a pair of towers of your own, in PyTorch. docs/own-model.md explains them."""

import torch
from merlin.schema import Tags
from torch import nn


class Inputs(nn.Module):
    """Every feature side by side: [rows, width]."""

    def __init__(self, schema, dim):
        super().__init__()
        self.coded = schema.select_by_tag(Tags.CATEGORICAL).column_names
        self.numeric = schema.excluding_by_tag(Tags.CATEGORICAL).column_names
        sizes = [schema[name].int_domain.max + 1 for name in self.coded]
        self.tables = nn.ModuleList(nn.Embedding(size, dim, sparse=True) for size in sizes)
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, features):
        parts = [features[name].reshape(features[name].shape[0], -1) for name in self.numeric]
        for name, table in zip(self.coded, self.tables, strict=True):
            codes = features[name].reshape(features[name].shape[0], -1)  # A single code is a list of one.
            present = (codes != 0)[:, :, None]  # 0 is padding.
            parts.append((table(codes) * present).sum(1) / present.sum(1).clamp(min=1))
        return torch.cat(parts, 1)


def network(schema, dim, outputs):
    hidden = nn.LazyLinear(64), nn.ReLU(), nn.Dropout(0.1)
    return nn.Sequential(Inputs(schema, dim), *hidden, nn.Linear(64, outputs))


class DeepInterestNetwork(nn.Module):
    """DIN (Zhou and others, 2018). The candidate decides which items of the history matter."""

    def __init__(self, schema, dim, outputs):
        super().__init__()
        item = schema.select_by_tag(Tags.ITEM_ID).first
        # A history is a list in the item id's vocabulary, so the two share one table.
        lists = schema.select_by_tag(Tags.CATEGORICAL)
        self.item = item.name
        self.history = next(own.name for own in lists if own.is_list and own.int_domain.name == item.name)
        self.items = nn.Embedding(item.int_domain.max + 1, dim, sparse=True)
        nn.init.normal_(self.items.weight, std=0.05)
        self.attention = nn.Sequential(nn.Linear(4 * dim, 32), nn.ReLU(), nn.Linear(32, 1))
        self.others = Inputs(schema.excluding_by_name([self.item, self.history]), dim)
        self.network = nn.Sequential(nn.LazyLinear(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, outputs))

    def forward(self, features):
        candidate = self.items(features[self.item])  # [rows, dim]
        history = self.items(features[self.history])  # [rows, length, dim]
        asked = candidate[:, None].expand_as(history)
        present = (features[self.history] != 0)[:, :, None]
        # No softmax: many items like the candidate should count for more than one does.
        weights = self.attention(torch.cat([history, asked, history - asked, history * asked], 2)) * present
        interest = (weights * history).sum(1) / present.sum(1).clamp(min=1).sqrt()
        return self.network(torch.cat([candidate, interest, candidate * interest, self.others(features)], 1))


def ranker(schema, settings):
    """`ranking: {model: own_torch_models:ranker}`, for a job with a history."""
    labels = schema.select_by_tag(Tags.TARGET)
    return DeepInterestNetwork(schema.excluding_by_tag(Tags.TARGET), settings.embedding_dim, len(labels))


def towers(schema, settings):
    """`retrieval: {model: own_torch_models:towers}`"""
    model, dim = nn.Module(), settings.embedding_dim
    model.query_encoder = network(schema.select_by_tag(Tags.USER), dim, dim)
    model.candidate_encoder = network(schema.select_by_tag(Tags.ITEM), dim, dim)
    return model
