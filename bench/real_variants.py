"""Makes the real models that take more than an export: converted copies of MiniLM, and seeded detectors."""

import os
import warnings
from pathlib import Path
from typing import Any

from bench.real_files import download


def convert_minilm(folder: Path) -> None:
    """The published files in f32 and int8, and what ONNX Runtime's tools make of the first."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.onnx_model import OnnxModel
    from onnxruntime.transformers.optimizer import optimize_model

    download(folder, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "onnx/model_quantized.onnx")
    source = str(folder / "model.onnx")
    optimized = optimize_model(source, "bert", num_heads=12, hidden_size=384, opt_level=0)
    optimized.save_model_to_file(str(folder / "model_optimized.onnx"))
    half = OnnxModel(onnx.load(source))
    half.convert_float_to_float16(keep_io_types=True, use_symbolic_shape_infer=False)
    half.save_model_to_file(str(folder / "model_fp16.onnx"))
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "model_q4.onnx"))


def _settle_norms(network: Any, images: Any) -> None:
    """Gives each BatchNorm the statistics of what it sees, without which a seeded network's activations die away."""
    import torch

    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            # A small gain keeps the network from amplifying rounding errors, as a trained one does not.
            torch.nn.init.constant_(module.weight, 0.3)
            torch.nn.init.constant_(module.bias, 0.3)
    with torch.no_grad():
        network.train()(images)
    network.eval()


def export_yolo(folder: Path) -> None:
    # Or the package would send usage reports, and install what it misses.
    os.environ |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "YOLO_CONFIG_DIR": str(folder)}
    import torch
    from ultralytics.engine.exporter import Exporter
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    network = DetectionModel("yolov8n.yaml", verbose=False)
    _settle_norms(network, torch.rand(2, 3, 256, 256))
    for branch in network.model[-1].cv3:
        torch.nn.init.normal_(branch[-1].weight, std=0.4)
        torch.nn.init.constant_(branch[-1].bias, -4.5)
    network.task, network.pt_path = "detect", str(folder / "model.pt")
    settings = {"format": "onnx", "nms": True, "dynamic": True, "batch": 2, "simplify": False, "opset": 17}
    Exporter(overrides=settings | {"device": "cpu"})(model=network)


def export_faster_rcnn(folder: Path) -> None:
    import torch
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    torch.manual_seed(0)
    network = fasterrcnn_resnet50_fpn(weights_backbone=None, min_size=480, max_size=640).eval()
    _settle_norms(network.backbone, torch.randn(2, 3, 128, 128) * 0.7)
    torch.nn.init.normal_(network.rpn.head.cls_logits.weight, std=0.3)
    torch.nn.init.normal_(network.roi_heads.box_predictor.cls_score.weight, std=0.3)
    names = {"input_names": ["image"], "output_names": ["boxes", "labels", "scores"], "opset_version": 17}
    axes = {"image": {1: "height", 2: "width"}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = ([torch.rand(3, 200, 260)],)
        torch.onnx.export(network, example, folder / "model.onnx", dynamic_axes=axes, dynamo=False, **names)
