"""The base of models whose boxes depend on the text, such as TransVG or MDETR."""

from abc import abstractmethod

from torch import Tensor

from mmref.models.base import Features, Grounder


class RegressionGrounder(Grounder):
    """A subclass fills in `regress` in place of `score` and `boxes`."""

    @abstractmethod
    def regress(self, photo: Features, texts: Features) -> tuple[Tensor, Tensor]:
        """Boxes (Q, K, 4), and the logit (Q, K) of each being right. K may be 1."""

    def score(self, photo: Features, texts: Features) -> Tensor:
        return self.regress(photo, texts)[1]

    def boxes(self, photo: Features, texts: Features, picks: Tensor) -> Tensor:
        return _take(self.regress(photo, texts)[0], picks)

    def match(self, photo: Features, texts: Features, count: int) -> tuple[Tensor, Tensor, Tensor]:
        boxes, scores = self.regress(photo, texts)  # Once, for both.
        confidence, picks = self.best_of(photo, scores, count)
        return _take(boxes, picks), confidence, picks


def _take(boxes: Tensor, picks: Tensor) -> Tensor:
    return boxes.float().gather(1, picks[..., None].expand(-1, -1, 4))
