"""The models that engines are raced on. Each entry builds a module in float32, and gives its one input."""

from collections.abc import Callable
from functools import partial

import torch

Network = tuple[torch.nn.Module, torch.Tensor]


class FirstResult(torch.nn.Module):
    """A transformers model as a function from one tensor to one tensor."""

    def __init__(self, model: torch.nn.Module, argument: str = "input_ids") -> None:
        super().__init__()
        self.model, self.argument = model, argument

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(**{self.argument: x})[0]


def text(source: str, batch: int, length: int) -> Network:
    import transformers

    model = transformers.AutoModel.from_pretrained(source)
    model.config.use_cache = False
    return FirstResult(model), torch.randint(1000, 20000, (batch, length))


def image(architecture: str, batch: int = 1, size: int = 224) -> Network:
    import timm

    return timm.create_model(architecture), torch.randn(batch, 3, size, size)


def whisper_encoder() -> Network:
    import transformers

    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return FirstResult(encoder, "input_features"), torch.randn(1, 80, 3000)


def wav2vec2() -> Network:
    import transformers

    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(num_hidden_layers=4))
    return FirstResult(model, "input_values"), torch.randn(1, 32001)


class UNet(torch.nn.Module):
    def __init__(self, outer: int = 3, inner: int = 16, levels: int = 3) -> None:
        super().__init__()
        self.enter = self.block(outer, inner)
        self.inner = UNet(inner, 2 * inner, levels - 1) if levels else None
        if levels:
            self.grow = torch.nn.ConvTranspose2d(2 * inner, inner, 2, stride=2)
            self.leave = self.block(2 * inner, inner)

    @staticmethod
    def block(inputs: int, outputs: int) -> torch.nn.Module:
        layers = [
            (torch.nn.Conv2d(count, outputs, 3, padding=1), torch.nn.BatchNorm2d(outputs), torch.nn.ReLU())
            for count in (inputs, outputs)
        ]
        return torch.nn.Sequential(*layers[0], *layers[1])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.enter(x)
        if self.inner is None:
            return x
        return self.leave(torch.cat([x, self.grow(self.inner(torch.nn.functional.max_pool2d(x, 2)))], 1))


class Segmenter(torch.nn.Module):
    def __init__(self) -> None:
        import torchvision

        super().__init__()
        self.model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)["out"]


class GatedLayer(torch.nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.wide = torch.nn.Conv1d(channels, 2 * channels, 3, dilation=dilation, padding=dilation)
        self.mix = torch.nn.Conv1d(channels, channels, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        signal, gate = self.wide(x).chunk(2, 1)
        return x + self.mix(signal.tanh() * gate.sigmoid())


def shufflenet() -> Network:
    import torchvision

    return torchvision.models.shufflenet_v2_x1_0(), torch.randn(2, 3, 224, 224)


def t5_encoder() -> Network:
    import transformers

    model = transformers.T5EncoderModel.from_pretrained("google-t5/t5-small")
    return FirstResult(model), torch.randint(1000, 20000, (3, 53))


MINILM = "sentence-transformers/all-MiniLM-L6-v2"

TUNED: dict[str, Callable[[], Network]] = {
    "resnet18": partial(image, "resnet18"),
    "resnet50": partial(image, "resnet50"),
    "mobilenetv3": partial(image, "mobilenetv3_large_100"),
    "efficientnet": partial(image, "efficientnet_b0"),
    "convnext": partial(image, "convnext_atto"),
    "vit_small": partial(image, "vit_small_patch16_224"),
    "minilm_1x16": partial(text, MINILM, 1, 16),
    "minilm_8x128": partial(text, MINILM, 8, 128),
    "bert_128": partial(text, "google-bert/bert-base-uncased", 1, 128),
    "whisper_encoder": whisper_encoder,
}

# Rules were tuned with these in view too.
FURTHER: dict[str, Callable[[], Network]] = {
    "densenet121": partial(image, "densenet121"),
    "resnext50": partial(image, "resnext50_32x4d"),
    "regnety_008": partial(image, "regnety_008"),
    "mobilenetv2_b4": partial(image, "mobilenetv2_100", 4, 160),
    "swin_tiny": partial(image, "swin_tiny_patch4_window7_224"),
    "unet": lambda: (UNet(), torch.randn(1, 3, 192, 264)),
    "wav2vec2": wav2vec2,
    "distilgpt2_77": partial(text, "distilbert/distilgpt2", 1, 77),
    "deeplab_321": lambda: (Segmenter(), torch.randn(1, 3, 321, 321)),
}

# No rule was tuned on these, so they show what carries over. Whoever tunes on one must replace it.
UNSEEN: dict[str, Callable[[], Network]] = {
    "inception_v3": partial(image, "inception_v3", 1, 299),
    "ghostnet": partial(image, "ghostnet_100"),
    "shufflenet_b2": shufflenet,
    "mobilevit_xs": partial(image, "mobilevit_xs", 1, 256),
    "maxvit_pico": partial(image, "maxvit_rmlp_pico_rw_256", 1, 256),
    "dla34": partial(image, "dla34", 1, 256),
    "wavenet_4001": lambda: (
        torch.nn.Sequential(*(GatedLayer(64, 2**layer) for layer in range(8))),
        torch.randn(1, 64, 4001),
    ),
    "t5_encoder_3x53": t5_encoder,
}
