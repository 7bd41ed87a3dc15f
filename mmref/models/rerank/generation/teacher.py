"""OWL-ViT's own answers as labels, so that the head keeps what the tower knows of any noun."""

from collections.abc import Sequence
from random import Random

import numpy as np
import torch
from torch import Tensor

from mmref.models.base import Features
from mmref.models.rerank.appearance import BANDS, colour_meanings
from mmref.models.rerank.generation.nouns import ADJECTIVES, CLOTHES, NOUNS, PEOPLE, STUFF
from mmref.models.rerank.generation.scene import Expression, Group, Scene
from mmref.models.rerank.owl_evidence import cell_logits
from mmref.models.rerank.owl_text import OwlTextEncoder
from mmref.structures.answers import Candidate, distinct_objects

# OWL-ViT's best score is about 0.3 for a name that the photo has, and 0.03 for one that it lacks.
_SURE, _POSSIBLE = 0.2, 0.03
_NEAR_THE_BEST, _FAR_FROM_THE_BEST = 0.75, 0.35
_EVEN_ODDS = 0.008  # People mostly ask for what is there, so a low score is enough.
_MOST_GROUPS = 6
_SHARPNESS, _LEANING_TO_LARGE = 3.5, 0.5
# In RefCOCO "blue shirt" is a person, so it takes more examples to teach that it is a shirt too.
_HOW_OFTEN_ASKED = np.array([3 if noun in CLOTHES else 1 for noun in NOUNS])


class Teacher:
    def __init__(self, encoder: OwlTextEncoder, device: torch.device) -> None:
        self.encoder, self.device = encoder, device
        self.nouns = encoder.embed_texts(NOUNS, device)
        self.meanings = colour_meanings().numpy().T

    def look(self, photo: Features, scene: Scene, rng: Random, count: int) -> list[str]:
        """Add what OWL-ViT sees to `scene`, and give `count` phrases about what may be there."""
        scene.cell_boxes = photo["cell_boxes"][photo["cells"]].cpu().numpy()
        shares = photo["colours"].square().cpu().numpy()
        scene.cell_colours = shares.reshape(len(shares), BANDS, -1) @ self.meanings

        scores = _scores(photo, self.nouns)
        # A cat scores well as a fox too, so a noun must be among the best for its box.
        standing = scores / scores.max(0)
        best, fitting = scores.max(1), (scores * (standing > _NEAR_THE_BEST)).max(1)

        said = " ".join([*(x.text for x in scene.written), *(x.name for x in scene.annotated)])
        is_outdone = (standing * (scores > _POSSIBLE)).max(1) < _FAR_FROM_THE_BEST
        lacked = [NOUNS[row] for row in np.flatnonzero(is_outdone & (best < _SURE / 2))]
        lacked = [noun for noun in lacked if noun not in said and noun not in PEOPLE]
        scene.missing += rng.sample(lacked, min(len(lacked), 40))

        sure = [row for row in np.flatnonzero(fitting > _SURE) if NOUNS[row] not in STUFF]
        for row in rng.sample(sure, min(len(sure), _MOST_GROUPS)):
            found = _objects(scene, scores[row], best[row] / 3)
            if found[-1].score > best[row] / 2:  # Else it is unclear how many there are.
                rows = dict.fromkeys(scene.row_of(np.array(x.box)) for x in found)
                scene.found.append(Group(NOUNS[row], tuple(rows)))

        weights = (fitting.astype(float) - _POSSIBLE).clip(0, 2 * _SURE) ** 1.25 * _HOW_OFTEN_ASKED
        chosen = rng.choices(range(len(NOUNS)), weights.tolist(), k=count) if weights.any() else []
        return [_describe(NOUNS[row], scene, scores[row].argmax(), rng) for row in chosen]

    def read(self, phrases: Sequence[list[str]]) -> Sequence[Tensor]:
        """For all the photos of a batch at once."""
        flat = [phrase for own in phrases for phrase in own]
        vectors = self.encoder.embed_texts(flat, self.device) if flat else self.nouns[:0]
        return vectors.split(list(map(len, phrases)))

    def answer(
        self, photo: Features, scene: Scene, phrases: list[str], vectors: Tensor, rng: Random
    ) -> list[Expression]:
        """A target is drawn by its score, so that the head learns the tower's doubts as well."""
        answers = []
        for phrase, scores in zip(phrases, _scores(photo, vectors), strict=True):
            found = _objects(scene, scores, scores.max() / 4)
            areas = [(x2 - x1) * (y2 - y1) + 1e-6 for (x1, y1, x2, y2), _ in found]
            weights = [
                (x.score / found[0].score) ** _SHARPNESS * area**_LEANING_TO_LARGE
                for x, area in zip(found, areas, strict=True)
            ]
            (target,) = rng.choices(found, weights)
            is_there = rng.random() * (found[0].score + _EVEN_ODDS) < found[0].score
            rows = (scene.row_of(np.array(target.box)),) if is_there else ()
            answers.append(Expression(phrase, rows))
        return answers


def _scores(photo: Features, queries: Tensor) -> np.ndarray:
    """(Q, P) from 0 to 1."""
    logits = cell_logits(photo["embeddings"] @ queries.T, photo["gains"])
    return logits[photo["cells"]].T.float().clamp(min=-20).sigmoid().cpu().numpy()


def _objects(scene: Scene, scores: np.ndarray, least: float) -> list[Candidate]:
    cells = (-scores).argsort()[:24]
    return distinct_objects(scene.cell_boxes[cells], scores[cells], len(cells), least)


def _describe(noun: str, scene: Scene, cell: int, rng: Random) -> str:
    words, draw = [noun], rng.random()
    if draw < 0.3:
        words.insert(0, rng.choice(ADJECTIVES[noun]))
    if 0.22 < draw < (0.8 if noun in CLOTHES else 0.55) and noun not in PEOPLE:
        words.insert(-1, scene.main_colour(cell, rng))
    if rng.random() < 0.12:  # The last noun of a compound is what it means.
        words.insert(-1, rng.choice(NOUNS))
    has_determiner = words[0] in ("his", "her", "their", "some", "one")
    return " ".join(
        words if has_determiner else [rng.choice(("", "", "", "the", "the", "a")), *words]
    ).strip()
