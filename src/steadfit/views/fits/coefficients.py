"""The view of a fit with named coefficients."""

from typing import TypeVar

from steadfit.models.coefficients import CoefficientFit
from steadfit.rendering.document import Block, Table
from steadfit.views.fits.base import FitView

CoefficientFitT = TypeVar("CoefficientFitT", bound=CoefficientFit)


class CoefficientFitView(FitView[CoefficientFitT]):
    def _build_coefficient_block(self) -> Table:
        table = self.fit.coefficient_table(self.fit.limit_alpha)
        if "df" in table and table["df"].nunique() <= 1:
            del table["df"]
        table.index.name = None
        return Table(f"Coefficients, with {self.confidence} limits", table)

    def build_blocks(self) -> list[Block]:
        return [self._build_coefficient_block()]
