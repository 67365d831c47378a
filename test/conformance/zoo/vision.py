"""Unmodified torchvision and timm models, with random weights."""

import copy

import timm
import torch
from harness import model
from torch import nn
from torchvision import models
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone


def pictures(batch, height, width):
    """Coloured blotches with grain. Pure noise would make all pictures look alike to a network."""
    blotches = nn.functional.interpolate(torch.rand(batch, 3, 3, 3), (height, width), mode="bilinear")
    return 0.8 * blotches + 0.2 * torch.rand(batch, 3, height, width)


def lively(net):
    """Gives fresh weights the traits of trained ones, so that every layer shows in the result.

    Parameters that start constant (zero heads, layer scales, biases) get noise, and batch norms get
    real statistics: without them the signal dies out in a deep network.
    """
    net.eval()
    with torch.no_grad():
        for parameter in net.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(torch.randn_like(parameter) * 0.1 / parameter[0].numel() ** 0.5)
        twin = copy.deepcopy(net)  # the network itself stays uncalled: some fill caches on their first call
        norms = [m for m in twin.modules() if isinstance(m, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
            norm.train()
        if norms:
            twin(pictures(8, 64, 64))
        for norm in norms:
            norm.running_var.add_(0.1 * norm.running_var.mean())  # near-dead channels amplify rounding
    net.load_state_dict(twin.state_dict())
    return net


def images(*shapes):
    return lambda: [(pictures(*shape),) for shape in shapes]


def image_lists():
    """Detectors take a list of images, each of its own size."""
    sizes = [[(64, 80), (72, 64)], [(96, 64), (50, 70)], [(60, 90)]]
    return [([pictures(1, *size)[0] for size in call],) for call in sizes]


def small_pyramid():
    return resnet_fpn_backbone(backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d, trainable_layers=5)


def decisive(detector, classifier, gain):
    """Spreads the class scores, so that rounding cannot change which boxes are kept, or their order."""
    lively(detector)
    with torch.no_grad():
        detector.get_submodule(classifier).weight.mul_(gain)
    return detector


ANY_SIZE = images((2, 64, 64), (3, 96, 80), (1, 72, 104))
FIXED_SIZE = images((2, 64, 64), (3, 64, 64), (1, 64, 64))


def from_torchvision(name, inputs=ANY_SIZE, tolerance=1e-4, **options):
    def build():
        return lively(models.get_model(name, weights=None, num_classes=10, **options))

    model(name, build, inputs, tolerance=tolerance)


def from_timm(name, inputs=ANY_SIZE, **options):
    model(f"timm_{name}", lambda: lively(timm.create_model(name, num_classes=10, **options)), inputs)


def vit():
    sizes = {"num_layers": 2, "num_heads": 4, "hidden_dim": 32, "mlp_dim": 64}
    return lively(models.VisionTransformer(image_size=64, patch_size=16, num_classes=10, **sizes))


def faster_rcnn():
    limits = {"rpn_pre_nms_top_n_test": 20, "rpn_post_nms_top_n_test": 12, "box_score_thresh": 0.25}
    detector = models.detection.FasterRCNN(small_pyramid(), 5, min_size=64, max_size=96, **limits)
    return decisive(detector, "roi_heads.box_predictor.cls_score", 6)


from_torchvision("resnet18")
from_torchvision("mobilenet_v3_small")
from_torchvision("efficientnet_b0")
from_torchvision("convnext_tiny")
from_torchvision("swin_t")
from_torchvision("lraspp_mobilenet_v3_large", weights_backbone=None)
model("vit", vit, FIXED_SIZE)
model("faster_rcnn", faster_rcnn, image_lists)

from_timm("resnet26d")
from_timm("vit_tiny_patch16_224", FIXED_SIZE, img_size=64, depth=2)
from_timm("tf_efficientnetv2_b0")  # "same" padding, computed from the size of the input
from_timm("mixer_s16_224", FIXED_SIZE, img_size=64)
from_timm(
    "eva02_tiny_patch14_224", images((2, 56, 56), (3, 84, 70), (1, 42, 98)),
    dynamic_img_size=True, depth=2, head_init_scale=1.0,
)  # fmt: skip
model("timm_regnety_002_features", lambda: lively(timm.create_model("regnety_002", features_only=True)), ANY_SIZE)
