"""MMDetection's `BertModel` as a text encoder.

Its own class takes strings and asks the Hub as it is built, so it could neither be exported nor
load offline. `TransformerEncoder` builds the same network from the same settings.
"""

from pathlib import Path


def replace_stock_bert(model: dict) -> None:
    stock = model.get("text_encoder") or {}
    if stock.get("type") in ("BertModel", "mmdet.BertModel"):
        name = stock.get("name", "bert-base-uncased")
        is_short = name.startswith("bert-") and not Path(name).exists()
        model["text_encoder"] = {
            "type": "TransformerEncoder",
            "pretrained": f"google-bert/{name}" if is_short else name,
            "last_layers": stock.get("num_layers_of_embedded", 1),
        }
