site_name: hybridize
site_description: Write a model as ordinary Python, run it as one fused native graph.
theme: readthedocs

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - PyTorch models: pytorch.md
  - Writing models:
      - Tensors: tensors.md
      - Layers and models: layers.md
      - Control flow: control-flow.md
      - Gradients: gradients.md
      - Training: training.md
      - Programs: programs.md
      - GPUs: gpu.md
      - Looking inside: inspecting.md
  - Shipping models:
      - Deploying: deploying.md
      - Serving: serving.md
      - Streams and text: text.md
      - The command line: command-line.md
      - The C library: c-library.md
      - ONNX: onnx.md
  - Migrating:
      - From MXNet: migrating-from-mxnet.md
      - From Paddle: migrating-from-paddle.md
      - MXNet and Paddle files: mxnet-and-paddle-files.md
  - Reference:
      - API: api.md
      - Performance: performance.md
      - Reliability: reliability.md
      - The .hz format: hz-format.md
      - Architecture: architecture.md
