"""Unmodified sentence-transformers, peft, diffusers, and quantised models."""

import torch
from harness import Call, model
from torch import nn

TOKENS = {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


def text(batch, length):
    ids, mask = torch.randint(3, 60, (batch, length)), torch.ones(batch, length, dtype=torch.long)
    ids[-1, -2:] = mask[-1, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def sentences():
    return [Call(**text(2, 6)), Call(**text(3, 11))]


def sentence_transformer():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").eval()


model("sbert_forward", sentence_transformer, lambda: [(text(2, 6),), (text(3, 11),)])


def lora(class_name, task, config, **options):
    def build():
        import peft
        import transformers

        cls = getattr(transformers, class_name)
        settings = peft.LoraConfig(task_type=task, r=4, init_lora_weights=False, **options)
        return peft.get_peft_model(cls(cls.config_class(**TOKENS, **LAYERS, **config)), settings).eval()

    return build


model("peft_lora_llama", lora("LlamaForCausalLM", "CAUSAL_LM", {"use_cache": False}), sentences)


def unet():
    import diffusers

    return diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=16,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        attention_head_dim=4,
    ).eval()


def flux():
    import diffusers

    return diffusers.FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=32,
        pooled_projection_dim=32,
        axes_dims_rope=(4, 4, 8),
    ).eval()


def flux_call(b, n, m):
    return Call(
        hidden_states=torch.randn(b, n, 4),
        encoder_hidden_states=torch.randn(b, m, 32),
        pooled_projections=torch.randn(b, 32),
        timestep=torch.rand(b),
        img_ids=torch.randn(n, 3),
        txt_ids=torch.randn(m, 3),
    )


class Denoise(nn.Module):
    """The loop of every diffusers pipeline."""

    def __init__(self, scheduler):
        super().__init__()
        import diffusers

        self.unet, self.scheduler = unet(), getattr(diffusers, scheduler)()

    def forward(self, latents, context, steps: int):
        self.scheduler.set_timesteps(steps)
        latents = latents * self.scheduler.init_noise_sigma
        for t in self.scheduler.timesteps:
            noise = self.unet(self.scheduler.scale_model_input(latents, t), t, context).sample
            latents = self.scheduler.step(noise, t, latents).prev_sample
        return latents


class DenoisePreset(Denoise):
    """`set_timesteps` is called before compiling."""

    def __init__(self, scheduler):
        super().__init__(scheduler)
        self.scheduler.set_timesteps(3)

    def forward(self, latents, context):
        for t in self.scheduler.timesteps:
            latents = self.scheduler.step(self.unet(latents, t, context).sample, t, latents).prev_sample
        return latents


def latents(*more):
    return lambda: [
        (torch.randn(b, 4, s, s), torch.randn(b, n, 16), *m)
        for (b, s, n), m in zip([(1, 8, 5), (2, 12, 7)], more or [(), ()])
    ]


model(
    "diffusers_unet",
    unet,
    lambda: [
        (torch.randn(b, 4, s, s), torch.tensor(t), torch.randn(b, 5, 16)) for b, s, t in [(1, 8, 10), (2, 11, 500)]
    ],
)
model("diffusers_flux", flux, lambda: [flux_call(1, 16, 5), flux_call(2, 9, 7)])
model("diffusers_ddim_loop", lambda: Denoise("DDIMScheduler").eval(), latents((2,), (3,)), tolerance=1e-3)
model("diffusers_ddim_preset_steps", lambda: DenoisePreset("DDIMScheduler").eval(), latents(), tolerance=1e-3)


def mlp():
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32)).eval()


def rows():
    return [(torch.randn(2, 32),), (torch.randn(5, 32),)]


def dynamic(build, *kinds):
    return lambda: torch.ao.quantization.quantize_dynamic(build(), set(kinds), dtype=torch.qint8)


def static_resnet():
    import torchvision

    net = torchvision.models.quantization.resnet18(weights=None, num_classes=5).eval()
    net.fuse_model()
    net.qconfig = torch.ao.quantization.get_default_qconfig("x86")
    torch.ao.quantization.prepare(net, inplace=True)
    net(torch.randn(4, 3, 32, 32))
    return torch.ao.quantization.convert(net)


def torchao_int8(config):
    def build():
        import torchao.quantization as q

        net = mlp()
        q.quantize_(net, getattr(q, config)())
        return net

    return build


model("quant_dynamic_linear", dynamic(mlp, nn.Linear), rows)
model("quant_static_resnet18", static_resnet, lambda: [(torch.randn(1, 3, 32, 32),), (torch.randn(2, 3, 40, 40),)])
model("quant_torchao_int8_weights", torchao_int8("Int8WeightOnlyConfig"), rows)
