"""The converters. Importing this package fills the registry."""

from hybridize._formats.onnx.read.operators import (  # noqa: F401
    containers,
    control_flow,
    convolutions,
    detection,
    linear,
    norms,
    pointwise,
    pools,
    quantization,
    randomness,
    recurrent,
    reduction,
    resize,
    runtime_attention,
    runtime_fused,
    runtime_quantized,
    sampling,
    selection,
    shapes,
    spectra,
)
