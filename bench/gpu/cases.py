"""What the sweep times: whole networks and single layers, with seeded weights at ordinary sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import architectures as own
import torch
from architectures import Wired
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    make: Callable[[], nn.Module]
    shapes: tuple[Shape, ...]
    kind: Literal["network", "layer", "int8", "training"] = "network"
    precision: str = "f16"
    takes_tokens: bool = False
    is_decoder: bool = False
    """Only PyTorch's current exporter, which is slower, can write those of transformers."""


def case(make: Callable[[], nn.Module], *shape: int, takes_tokens: bool = False) -> Case:
    return Case(make, (shape,), takes_tokens=takes_tokens)


def vision(name: str, *shape: int, **options: Any) -> Case:
    def make() -> nn.Module:
        import torchvision

        net = torchvision.models.get_model(name, **options)
        return Wired(lambda net, x: net(x)["out"], net) if "weights_backbone" in options else net

    return case(make, *(shape if len(shape) > 1 else (*shape, 3, 224, 224)))


def timm_net(name: str, batch: int, side: int = 224) -> Case:
    def make() -> nn.Module:
        import timm

        return timm.create_model(name)

    return case(make, batch, 3, side, side)


def transformer(kind: str, shape: Shape, part: str = "", **config: Any) -> Case:
    def make() -> nn.Module:
        import transformers

        model = getattr(transformers, kind)
        net = model(model.config_class(**config))

        def first(net: nn.Module, x: Tensor) -> Any:
            result = net(x)
            return result if isinstance(result, Tensor) else result[0]

        return Wired(first, getattr(net, part) if part else net)

    takes_tokens = len(shape) == 2 and "Wav" not in kind
    return Case(make, (shape,), takes_tokens=takes_tokens, is_decoder="use_cache" in config)


DECODER: dict[str, Any] = {"num_hidden_layers": 4, "use_cache": False, "vocab_size": 8192}
NETWORKS = {
    "densenet121": vision("densenet121", 32),
    "swin_t": vision("swin_t", 32),
    "efficientnet_b0": vision("efficientnet_b0", 32),
    "mobilevit_xs": timm_net("mobilevit_xs", 32, 256),
    "mobilenet_v3": vision("mobilenet_v3_large", 64),
    "regnet_y": vision("regnet_y_1_6gf", 32),
    "googlenet": vision("googlenet", 32, aux_logits=False, init_weights=False),
    "shufflenet_v2": vision("shufflenet_v2_x1_0", 64),
    "segformer": transformer("SegformerForSemanticSegmentation", (4, 3, 512, 512), num_labels=150),
    "diffusion_unet": case(partial(own.diffusion_unet, [320, 640, 1280], True), 2, 4, 64, 64),
    "detector": case(own.detector, 8, 3, 640, 640),
    "deeplabv3": vision("deeplabv3_resnet50", 2, 3, 512, 512, weights_backbone=None),
    "convnext_t": vision("convnext_tiny", 32, layer_scale=0.5),
    "resnext50": vision("resnext50_32x4d", 32),
    "resnet50": vision("resnet50", 64),
    "resnet50_single": vision("resnet50", 1),
    "r2plus1d": vision("r2plus1d_18", 4, 3, 16, 112, 112),
    "wav2vec2": transformer("Wav2Vec2Model", (4, 160000), num_hidden_layers=4),
    "gpt2": transformer("GPT2LMHeadModel", (8, 128), use_cache=False),
    "t5_encoder": transformer("T5EncoderModel", (8, 512)),
    "whisper_encoder": transformer("WhisperModel", (4, 80, 3000), "encoder"),
    "bert": transformer("BertModel", (32, 256), num_hidden_layers=6),
    "gemma": transformer(
        "GemmaModel",
        (1, 2048),
        hidden_size=2048,
        intermediate_size=4096,
        num_attention_heads=8,
        num_key_value_heads=1,
        **DECODER,
    ),
    "vit_b": timm_net("vit_base_patch16_224", 32),
    "unet": case(partial(own.diffusion_unet, [128, 256, 512, 512], False), 4, 4, 128, 128),
    "autoencoder": case(own.autoencoder_decoder, 1, 4, 64, 64),
    "esrgan": case(own.esrgan, 1, 3, 256, 256),
    "edsr": case(own.edsr, 1, 3, 270, 480),
    "style_transfer": case(own.style_transfer, 2, 3, 512, 512),
    "segmentation_unet": case(
        partial(own.segmentation_unet, 2, [32, 64, 128, 256]), 8, 1, 384, 384
    ),
    "volume_unet": case(partial(own.segmentation_unet, 3, [32, 64, 128]), 1, 1, 96, 96, 96),
    "vocoder": case(own.vocoder, 2, 80, 400),
    "wavenet": case(own.wavenet, 4, 1, 16000),
    "conformer": case(own.conformer, 16, 400, 320),
    "diffusion_transformer": case(own.diffusion_transformer, 4, 1024, 16),
    "long_encoder": case(partial(own.encoder, 1024, 8, 4), 2, 4096, 1024),
    "inception_v3": vision("inception_v3", 32, 3, 299, 299, aux_logits=False, init_weights=False),
    "mnasnet": vision("mnasnet1_0", 64),
    "s3d": vision("s3d", 4, 3, 16, 224, 224),
    "res2net50": timm_net("res2net50_26w_4s", 32),
    "pvt_v2": timm_net("pvt_v2_b1", 32),
    "poolformer": timm_net("poolformer_s12", 32),
    "mlp_mixer": timm_net("mixer_s16_224", 64),
    "clip_text": transformer("CLIPTextModel", (64, 77), num_hidden_layers=6, use_cache=False),
}


def layer(make: Callable[[], nn.Module], *shape: int) -> Case:
    return Case(make, (shape,), "layer")


def function(body: Callable[..., Any], *shapes: Shape, precision: str = "f16") -> Case:
    return Case(partial(Wired, body), shapes, "layer", precision)


def conv(shape: Shape, filters: int, size: int, stride: int = 1, **options: int) -> Case:
    kind = getattr(nn, f"Conv{len(shape) - 2}d")
    padding = 0 if stride == size else size // 2 * options.get("dilation", 1)
    return layer(partial(kind, shape[1], filters, size, stride, padding, **options), *shape)


def attention(shape: Shape, causal: bool = False, precision: str = "f16") -> Case:
    attend = partial(functional.scaled_dot_product_attention, is_causal=causal)
    return function(attend, shape, shape, shape, precision=precision)


def resize(shape: Shape, factor: float, mode: str) -> Case:
    return layer(partial(nn.Upsample, scale_factor=factor, mode=mode), *shape)


def top(shape: Shape, count: int) -> Case:
    return function(lambda x: x.topk(count)[0], shape, precision="f32")


LAYERS = {
    "conv_3x3": conv((32, 128, 56, 56), 128, 3),
    "conv_1x1": conv((32, 256, 56, 56), 64, 1),
    "conv_stem": conv((64, 3, 224, 224), 64, 7, 2),
    "conv_patches": conv((64, 3, 224, 224), 768, 16, 16),
    "conv_odd_channels": conv((16, 45, 56, 56), 83, 3),
    "conv_to_picture": conv((4, 64, 512, 512), 3, 3),
    "conv_dilated": conv((4, 512, 64, 64), 256, 3, dilation=12),
    "conv_grouped": conv((32, 336, 14, 14), 336, 3, groups=14),
    "conv_groups_of_4": conv((32, 128, 56, 56), 128, 3, groups=32),
    "conv_1d_dilated": conv((4, 128, 16000), 128, 3, dilation=256),
    "conv_1d_wide_groups": conv((4, 768, 500), 768, 127, groups=16),
    "conv_1d_waveform": conv((8, 1, 160000), 512, 11, 5),
    "conv_3d": conv((4, 64, 16, 56, 56), 64, 3),
    "conv_transposed": layer(partial(nn.ConvTranspose2d, 256, 128, 4, 2, 1), 8, 256, 64, 64),
    "conv_transposed_1d": layer(partial(nn.ConvTranspose1d, 256, 128, 16, 8, 4), 4, 256, 3200),
    "depthwise_3x3": conv((32, 144, 56, 56), 144, 3, groups=144),
    "depthwise_7x7": conv((32, 192, 28, 28), 192, 7, groups=192),
    "depthwise_odd_channels": conv((64, 58, 28, 28), 58, 3, groups=58),
    "depthwise_multiplier": conv((16, 64, 56, 56), 128, 3, groups=64),
    "depthwise_1d": conv((16, 512, 1000), 512, 31, groups=512),
    "depthwise_3d": conv((4, 96, 16, 56, 56), 96, 3, groups=96),
    "linear": layer(partial(nn.Linear, 4096, 4096), 4096, 4096),
    "linear_odd": layer(partial(nn.Linear, 777, 1001), 8191, 777),
    "linear_one_row": layer(partial(nn.Linear, 8192, 8192), 1, 8192),
    "batched_matmul": function(torch.matmul, (256, 197, 64), (256, 64, 197)),
    "attention_long": attention((2, 16, 8192, 128)),
    "attention_long_causal": attention((2, 16, 8192, 128), causal=True),
    "attention_heads_of_64": attention((8, 16, 2048, 64)),
    "attention_heads_of_40": attention((2, 8, 4096, 40)),
    "attention_heads_of_256": attention((2, 8, 4096, 256)),
    "attention_short": attention((64, 12, 197, 64)),
    "attention_windows": attention((1024, 4, 49, 32)),
    "attention_float32": attention((4, 8, 2048, 64), precision="f32"),
    "layer_norm": layer(partial(nn.LayerNorm, 768), 16384, 768),
    "layer_norm_wide": layer(partial(nn.LayerNorm, 5120), 4096, 5120),
    "layer_norm_odd": layer(partial(nn.LayerNorm, 333), 16384, 333),
    "layer_norm_few_rows": layer(partial(nn.LayerNorm, (64, 128, 128)), 4, 64, 128, 128),
    "group_norm": layer(partial(nn.GroupNorm, 32, 320), 8, 320, 64, 64),
    "group_norm_few_rows": layer(partial(nn.GroupNorm, 1, 512), 2, 512, 16000),
    "instance_norm": layer(partial(nn.InstanceNorm2d, 64, affine=True), 4, 64, 256, 256),
    "batch_norm": layer(partial(nn.BatchNorm2d, 256), 32, 256, 56, 56),
    "normalize_channels": function(functional.normalize, (8, 256, 128, 128)),
    "softmax": function(lambda x: x.softmax(-1), (16384, 1024)),
    "softmax_vocabulary": function(lambda x: x.softmax(-1), (1024, 50257)),
    "softmax_few_rows": function(lambda x: x.softmax(-1), (4, 1000000), precision="f32"),
    "softmax_channels": function(lambda x: x.softmax(1), (8, 21, 512, 512)),
    "log_softmax": function(lambda x: x.log_softmax(-1), (2048, 32000)),
    "sum_all": function(lambda x: x.sum(), (4096, 8192), precision="f32"),
    "sum_columns": function(lambda x: x.sum(0), (16384, 2048)),
    "mean_of_pixels": function(lambda x: x.mean((2, 3)), (64, 512, 28, 28)),
    "mean_of_7x7": function(lambda x: x.mean((2, 3)), (256, 2048, 7, 7)),
    "max_short_rows": function(lambda x: x.amax(-1), (1000000, 20)),
    "argmax_vocabulary": function(lambda x: x.argmax(-1), (64, 128256), precision="f32"),
    "argmax_channels": function(lambda x: x.argmax(1), (8, 21, 512, 512), precision="f32"),
    "cumsum_few_rows": function(lambda x: x.cumsum(-1), (8, 1000000), precision="f32"),
    "cumsum_many_rows": function(lambda x: x.cumsum(-1), (8192, 2048), precision="f32"),
    "cumsum_columns": function(lambda x: x.cumsum(1), (16, 2048, 512), precision="f32"),
    "top_5": top((4096, 1000), 5),
    "top_50": top((8, 256000), 50),
    "top_1000": top((16, 100000), 1000),
    "sort_rows": top((4096, 1024), 1024),
    "sort_long": top((2, 1000000), 1000000),
    "nearest_doubling": resize((8, 128, 128, 128), 2, "nearest"),
    "bilinear_doubling": resize((8, 64, 256, 256), 2, "bilinear"),
    "bicubic_picture": resize((8, 3, 720, 1280), 0.6, "bicubic"),
    "trilinear_doubling": resize((2, 32, 48, 48, 48), 2, "trilinear"),
    "pixel_shuffle": layer(partial(nn.PixelShuffle, 2), 4, 256, 180, 320),
    "reflection_pad": layer(partial(nn.ReflectionPad2d, 3), 8, 64, 256, 256),
    "zero_pad": layer(partial(nn.ZeroPad2d, 1), 32, 64, 112, 112),
    "max_pool": layer(partial(nn.MaxPool2d, 3, 2, 1), 64, 64, 112, 112),
    "max_pool_3d": layer(partial(nn.MaxPool3d, 2), 4, 64, 32, 64, 64),
    "average_pool_large": layer(partial(nn.AvgPool2d, 32), 8, 512, 64, 64),
    "transpose": function(lambda x: x.permute(0, 2, 3, 1).contiguous(), (32, 256, 56, 56)),
    "concatenate": function(lambda a, b: torch.cat((a, b), 1), (32, 96, 56, 56), (32, 32, 56, 56)),
    "gelu": function(functional.gelu, (8192, 4096)),
    "add_rows": function(torch.add, (8191, 1001), (1001,)),
    "embedding": replace(layer(partial(nn.Embedding, 8192, 1024), 64, 512), takes_tokens=True),
}

WIDE = ["resnet50", "regnet_y", "vit_b", "unet", "long_encoder", "vocoder"]
CASES = {
    "resnet18.training": replace(vision("resnet18", 64), kind="training", precision="bf16"),
    "classifier.training": Case(own.text_classifier, ((64, 256),), "training", "bf16", True),
    **NETWORKS,
    **{
        f"{name}.{precision}": replace(NETWORKS[name], precision=precision)
        for name in WIDE
        for precision in ("tf32", "f32")
    },
    **{f"{name}.int8": replace(NETWORKS[name], kind="int8") for name in ("resnet50", "bert")},
    **LAYERS,
}
