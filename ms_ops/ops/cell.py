"""What the Cells of all operators share."""

from __future__ import annotations

from typing import Any

from mindspore import nn

from ..core.declaration import Operator
from ..core.settings import parse_settings


class OperatorCell(nn.Cell):
    """Holds checked settings and no primitive, so it copies, pickles and adds nothing to a checkpoint."""

    def __init__(self, operator: Operator, *settings: Any) -> None:
        super().__init__()
        self._operator_name = operator.name
        self._settings = parse_settings(operator, settings)
