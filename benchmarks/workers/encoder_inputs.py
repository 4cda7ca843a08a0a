"""The weights and texts that both encoders get. NumPy draws the same ones in either environment."""

import numpy as np


def random_encoder(
    *, texts: int, tokens: int, layers: int, heads: int, width: int, vocabulary: int, seed: int
) -> tuple[dict, dict]:
    """Weights under the names of a Hugging Face BERT, and texts of which up to a quarter is padding."""
    if width % heads:
        raise ValueError(f"{heads} heads do not divide a width of {width}.")
    rng = np.random.default_rng(seed)

    def noise(*shape: int) -> np.ndarray:
        return 0.02 * rng.standard_normal(shape, np.float32)

    def dense(outputs: int, inputs: int) -> dict:
        return {"weight": noise(outputs, inputs), "bias": noise(outputs)}

    def norm() -> dict:
        return {"weight": 1 + noise(width), "bias": noise(width)}

    tables = {"word": vocabulary, "position": 512, "token_type": 2}
    params = {f"embeddings.{name}_embeddings": {"weight": noise(rows, width)} for name, rows in tables.items()}
    params |= {"embeddings.LayerNorm": norm(), "head": dense(1, width)}
    for layer in range(layers):
        block = {f"attention.self.{part}": dense(width, width) for part in ("query", "key", "value")}
        block |= {"attention.output.dense": dense(width, width), "attention.output.LayerNorm": norm()}
        block |= {"intermediate.dense": dense(4 * width, width), "output.dense": dense(width, 4 * width)}
        block |= {"output.LayerNorm": norm()}
        params |= {f"encoder.layer.{layer}.{name}": weights for name, weights in block.items()}
    # A word's frequency falls as one over its rank, as in a language, so that texts share words.
    ids = (vocabulary ** rng.random((texts, tokens))).astype(np.int32)
    mask = np.arange(tokens) < rng.integers(tokens - tokens // 4, tokens + 1, (texts, 1))
    return params, {"ids": ids * mask, "mask": mask}
