"""RBF SVMs on groups of the utterance statistics: fitted by scikit-learn, and run as ONNX."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import Tensor, nn

from streamd.features.utterance import GROUPS, NAMES


def columns_of(groups: Sequence[str]) -> list[int]:
    return [NAMES.index(name) for group in groups for name in GROUPS[group]]


class Svm:
    """On standardised columns, each label against the rest, with both sides counting alike."""

    def __init__(self, rows: np.ndarray, accents: np.ndarray, columns: Sequence[int]) -> None:
        self.columns, self.gamma = list(columns), 1 / len(columns)
        self.scaler = StandardScaler().fit(rows[:, self.columns])
        inputs = self.scaler.transform(rows[:, self.columns])
        self.machines = [
            SVC(gamma=self.gamma, class_weight="balanced").fit(inputs, accents == label)
            for label in range(accents.max() + 1)
        ]

    def margins(self, rows: np.ndarray) -> np.ndarray:
        """[rows, labels]"""
        inputs = self.scaler.transform(rows[:, self.columns])
        return np.stack([machine.decision_function(inputs) for machine in self.machines], 1)


class Served(nn.Module):
    """From one window's statistics to each SVM's margins."""

    def __init__(self, svms: Mapping[str, Svm]) -> None:
        super().__init__()
        self._svms = svms

    def forward(self, statistics: Tensor) -> tuple[Tensor, ...]:
        def floats(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32)

        def margins(svm: Svm) -> Tensor:
            inputs = statistics[svm.columns] - floats(svm.scaler.mean_)
            inputs, found = inputs / floats(svm.scaler.scale_), []
            for machine in svm.machines:
                distances = (floats(machine.support_vectors_) - inputs).square().sum(1)
                kernel = torch.exp(-svm.gamma * distances)
                found.append(floats(machine.dual_coef_) @ kernel + floats(machine.intercept_))
            return torch.cat(found)

        return tuple(map(margins, self._svms.values()))
