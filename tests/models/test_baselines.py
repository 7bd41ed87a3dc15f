import json
import string

import numpy as np
import pytest
import torch
import transformers
from mmdet.evaluation import get_classes
from mmdet.structures import DetDataSample
from mmengine.config import Config
from PIL import Image

from mmref.checkpoint.model_folder import build_model
from mmref.config.loading import load_config
from mmref.samples import __file__ as samples
from tests.small_owlvit import save_small_owlvit

TEXTS = ["The cup, left", "a spoon"]
SIZE = (150, 100)


@pytest.fixture
def answers(run, tmp_path):
    photo = Image.open(samples.replace("__init__.py", "coffee.jpg")).resize(SIZE)
    photo.save(tmp_path / "a.png")
    rows = "".join(f'a.png,"{text}",10,10,90,90\n' for text in TEXTS)
    (tmp_path / "t.csv").write_text("image,text,x1,y1,x2,y2\n" + rows)

    def command(*arguments):
        outcome = run("test", "--data", tmp_path / "t.csv", "--out", tmp_path / "out", *arguments)
        assert outcome.status == 0, outcome.err
        return list(map(json.loads, (tmp_path / "out").read_text().splitlines()))

    return command


@pytest.fixture
def owlvit(tmp_path):
    """Options that choose a small OWL-ViT, and transformers' own pipeline for it."""
    detector = save_small_owlvit(tmp_path / "owl")
    detect = transformers.pipeline(
        "zero-shot-object-detection",
        detector,
        tokenizer=transformers.CLIPTokenizer.from_pretrained(tmp_path / "owl"),
        image_processor=transformers.OwlViTImageProcessorPil(size={"height": 128, "width": 128}),
        device="cpu",
    )
    resize = "test_dataloader.dataset.pipeline.1.scale=(128,128)"
    return [f"model.pretrained={tmp_path / 'owl'}", "model.frame.size=128", resize], detect


def test_plain_owlvit_answers_as_transformers_pipeline_does(answers, owlvit, tmp_path):
    options, detect = owlvit
    rows = answers("owlvit_refcoco", "--cfg-options", *options)
    for row, text in zip(rows, TEXTS, strict=True):
        (best,) = detect(str(tmp_path / "a.png"), [text], threshold=0, top_k=1)
        assert row["score"] == pytest.approx(best["score"], abs=1e-4)
        whole_pixels = np.clip(list(best["box"].values()), 0, SIZE * 2)
        np.testing.assert_allclose(row["box"], whole_pixels, atol=1)


def test_the_text_blind_baseline_takes_the_largest_detection(answers, owlvit, tmp_path):
    options, detect = owlvit
    names = [name.replace("_", " ") for name in get_classes("coco")]
    pixels = detect.image_processor(Image.open(tmp_path / "a.png"), return_tensors="pt")
    with torch.no_grad():
        outputs = detect.model(
            **pixels, **detect.tokenizer(names, padding=True, return_tensors="pt")
        )
    threshold = outputs.logits.amax(2).sigmoid().quantile(0.9).item()
    (found,) = detect.image_processor.post_process_object_detection(
        outputs, threshold, [SIZE[::-1]]
    )
    boxes = found["boxes"].numpy().clip(0, SIZE * 2)
    largest = boxes[(boxes[:, 2:] - boxes[:, :2]).prod(1).argmax()]
    rows = answers("text_blind_refcoco", "--cfg-options", *options, f"model.threshold={threshold}")
    np.testing.assert_allclose([row["box"] for row in rows], [largest] * 2, atol=0.01)


def small_grounding_dino(model, bert):
    model.num_queries, model.encoder.num_layers, model.decoder.num_layers = 5, 1, 1
    model.backbone.update(depths=[1] * 4, init_cfg=None)
    model.language_model.name = str(bert)
    return model


def test_grounding_dino_loads_mmdetections_weights_and_gives_its_answer(answers, tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "?", ",", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    bert, sizes = tmp_path / "bert", {"hidden_size": 24, "intermediate_size": 8}
    transformers.BertTokenizer({x: n for n, x in enumerate(pieces)}).save_pretrained(bert)
    torch.manual_seed(0)
    architecture = transformers.BertConfig(vocab_size=len(pieces), num_hidden_layers=1, **sizes)
    transformers.BertModel(architecture).save_pretrained(bert)

    stock = Config.fromfile(
        Config._get_cfg_path(
            "mmdet::mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365.py", ""
        )[0]
    ).model
    stock.encoder.num_cp, stock.test_cfg.max_per_img = 0, 1
    theirs = build_model(small_grounding_dino(stock, bert)).eval()
    theirs.init_weights()
    torch.save({"state_dict": theirs.state_dict()}, tmp_path / "theirs.pth")

    config = load_config("grounding_dino_swin-t_refcoco")
    small_grounding_dino(config.model, bert).update(pretrained=str(bert))
    config.dump(tmp_path / "small.py")
    rows = answers(
        tmp_path / "small.py", tmp_path / "theirs.pth", "--cfg-options", "model.frame.size=100"
    )

    # What MMDetection's own text encoder needs to run on transformers 5.
    tokenizer, network = theirs.language_model.tokenizer, theirs.language_model.language_backbone
    tokenizer.batch_encode_plus = tokenizer
    network.body.model.register_forward_pre_hook(
        lambda _, args, named: (
            args,
            {**named, "attention_mask": named["attention_mask"][:, None]},
        ),
        with_kwargs=True,
    )
    bgr = torch.tensor(np.array(Image.open(tmp_path / "a.png"))).permute(2, 0, 1).flip(0)
    for row, text in zip(rows, TEXTS, strict=True):
        facts = {
            "img_shape": SIZE[::-1],
            "scale_factor": (1, 1),
            "text": text,
            "tokens_positive": -1,
        }
        with torch.no_grad():
            (sample,) = theirs.test_step(
                {"inputs": [bgr], "data_samples": [DetDataSample(metainfo=facts)]}
            )
        assert row["score"] == pytest.approx(sample.pred_instances.scores.item(), abs=1e-5)
        assert row["box"] == pytest.approx(sample.pred_instances.bboxes[0].tolist(), abs=0.01)
