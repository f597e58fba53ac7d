"""What `nn` and `nn.functional` say of PyTorch's names that they lack."""

LAYER_ADVICE = {
    r"(Distributed)?DataParallel|parallel": "Use hz.distributed.average_gradients, under mpiexec.",
    r"SyncBatchNorm": "Use BatchNorm2d, which takes its statistics from each rank's own batch.",
    r"EmbeddingBag|embedding_bag": "Take the sum or mean of an embedding along the bag's axis.",
    r"LazyInstanceNorm.d": "Use InstanceNorm1d, 2d or 3d, with num_features.",
    r"Softmax2d": "Use Softmax(dim=-3).",
    r"upsample.*": "Use interpolate.",
    r"multi_head_attention_forward": "Use nn.MultiheadAttention or scaled_dot_product_attention.",
    r"[a-z].*_": "Use the function without the underscore, with inplace=True if it takes that.",
    r".*(Loss|_loss)": "Write this loss with tensor operations, which get their own gradients.",
}
