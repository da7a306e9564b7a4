"""The latents of each frame, from Stable Diffusion's VAE. It needs `pip install diffusers`.

collate-tool pack clips --resize cover:256x448,448x256 --normalize signed --window 17 --batch-size 2 \\
    --encode vae.py:load -o latents
"""

from diffusers import AutoencoderKL


def load(device):
    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").to(device).eval()

    def encode(batch):
        clips = batch["x"]  # (B, T, C, H, W), in -1..1
        latents = vae.encode(clips.flatten(0, 1)).latent_dist.mode() * vae.config.scaling_factor
        return {"latents": latents.unflatten(0, clips.shape[:2])}

    return encode
