"""A feature vector for each frame, from DINOv2. It needs `pip install transformers`.

collate-tool pack clips --resize 224 --crop 224 --normalize imagenet --window 16 --encode dinov2.py:load -o features
"""

from transformers import AutoModel


def load(device):
    model = AutoModel.from_pretrained("facebook/dinov2-small").to(device).eval()

    def encode(batch):
        clips = batch["x"]  # (B, T, C, H, W)
        return {"features": model(clips.flatten(0, 1)).pooler_output.unflatten(0, clips.shape[:2])}

    return encode
