import mxnet as mx
from mxnet import gluon


class Gate(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = gluon.nn.Dense(2, in_units=3)

    def hybrid_forward(self, F, x):
        if F.sum(x) > 0:
            return self.dense(x)
        return -2 * self.dense(x)


gate = Gate()
gate.initialize(mx.init.Constant(0.5))
