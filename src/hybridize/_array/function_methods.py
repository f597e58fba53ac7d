"""The functions that are also methods of `Tensor`, which is then their first argument."""

from hybridize._array import (
    aliases,
    creation,
    elementwise,
    gathering,
    info,
    joining,
    products,
    random,
    ranking,
    scattering,
    shaping,
    sorting,
    statistics,
)


class FunctionMethods:
    abs = elementwise.abs
    acos = elementwise.acos
    acosh = elementwise.acosh
    add = elementwise.add
    addcdiv = elementwise.addcdiv
    addcmul = elementwise.addcmul
    allclose = elementwise.allclose
    asin = elementwise.asin
    asinh = elementwise.asinh
    atan = elementwise.atan
    atan2 = elementwise.atan2
    atanh = elementwise.atanh
    bitwise_and = elementwise.bitwise_and
    bitwise_invert = elementwise.bitwise_invert
    bitwise_left_shift = elementwise.bitwise_left_shift
    bitwise_or = elementwise.bitwise_or
    bitwise_right_shift = elementwise.bitwise_right_shift
    bitwise_xor = elementwise.bitwise_xor
    ceil = elementwise.ceil
    clamp = elementwise.clamp
    clip = elementwise.clip
    conj = elementwise.conj
    copysign = elementwise.copysign
    cos = elementwise.cos
    cosh = elementwise.cosh
    div = elementwise.div
    divide = elementwise.divide
    eq = elementwise.eq
    erf = elementwise.erf
    exp = elementwise.exp
    expm1 = elementwise.expm1
    floor = elementwise.floor
    floor_divide = elementwise.floor_divide
    fmod = elementwise.fmod
    frac = elementwise.frac
    ge = elementwise.ge
    greater = elementwise.greater
    greater_equal = elementwise.greater_equal
    gt = elementwise.gt
    hypot = elementwise.hypot
    isclose = elementwise.isclose
    isfinite = elementwise.isfinite
    isinf = elementwise.isinf
    isnan = elementwise.isnan
    le = elementwise.le
    lerp = elementwise.lerp
    less = elementwise.less
    less_equal = elementwise.less_equal
    log = elementwise.log
    log10 = elementwise.log10
    log1p = elementwise.log1p
    log2 = elementwise.log2
    logaddexp = elementwise.logaddexp
    logical_and = elementwise.logical_and
    logical_not = elementwise.logical_not
    logical_or = elementwise.logical_or
    logical_xor = elementwise.logical_xor
    lt = elementwise.lt
    masked_fill = elementwise.masked_fill
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    mul = elementwise.mul
    multiply = elementwise.multiply
    nan_to_num = elementwise.nan_to_num
    ne = elementwise.ne
    neg = elementwise.neg
    negative = elementwise.negative
    nextafter = elementwise.nextafter
    not_equal = elementwise.not_equal
    positive = elementwise.positive
    pow = elementwise.pow
    power = elementwise.power
    reciprocal = elementwise.reciprocal
    relu = elementwise.relu
    remainder = elementwise.remainder
    round = elementwise.round
    rsqrt = elementwise.rsqrt
    sigmoid = elementwise.sigmoid
    sign = elementwise.sign
    signbit = elementwise.signbit
    sin = elementwise.sin
    sinh = elementwise.sinh
    sqrt = elementwise.sqrt
    square = elementwise.square
    sub = elementwise.sub
    subtract = elementwise.subtract
    tan = elementwise.tan
    tanh = elementwise.tanh
    trunc = elementwise.trunc

    argwhere = gathering.argwhere
    bincount = gathering.bincount
    gather = gathering.gather
    index_select = gathering.index_select
    nonzero = gathering.nonzero
    one_hot = gathering.one_hot
    take = gathering.take
    take_along_axis = gathering.take_along_axis

    chunk = joining.chunk
    narrow = joining.narrow
    pad = joining.pad
    repeat_interleave = joining.repeat_interleave
    roll = joining.roll
    unbind = joining.unbind
    unfold = joining.unfold
    unstack = joining.unstack

    addmm = products.addmm
    addmv = products.addmv
    baddbmm = products.baddbmm
    bmm = products.bmm
    diag = products.diag
    dot = products.dot
    matmul = products.matmul
    mm = products.mm
    mv = products.mv
    outer = products.outer
    tensordot = products.tensordot
    vecdot = products.vecdot

    broadcast_to = shaping.broadcast_to
    expand_dims = shaping.expand_dims
    flatten = shaping.flatten
    matrix_transpose = shaping.matrix_transpose
    moveaxis = shaping.moveaxis
    movedim = shaping.movedim
    permute_dims = shaping.permute_dims
    rot90 = shaping.rot90
    squeeze = shaping.squeeze
    swapaxes = shaping.swapaxes
    transpose = shaping.transpose
    unflatten = shaping.unflatten
    unsqueeze = shaping.unsqueeze

    kthvalue = ranking.kthvalue
    median = ranking.median
    quantile = ranking.quantile

    index_add = scattering.index_add
    index_copy = scattering.index_copy
    index_fill = scattering.index_fill
    index_put = scattering.index_put
    masked_scatter = scattering.masked_scatter
    scatter = scattering.scatter
    scatter_add = scattering.scatter_add
    scatter_reduce = scattering.scatter_reduce

    argsort = sorting.argsort
    searchsorted = sorting.searchsorted
    sort = sorting.sort
    topk = sorting.topk
    unique = sorting.unique
    unique_all = sorting.unique_all
    unique_counts = sorting.unique_counts
    unique_inverse = sorting.unique_inverse
    unique_values = sorting.unique_values

    all = statistics.all
    amax = statistics.amax
    amin = statistics.amin
    any = statistics.any
    argmax = statistics.argmax
    argmin = statistics.argmin
    count_nonzero = statistics.count_nonzero
    cumprod = statistics.cumprod
    cumsum = statistics.cumsum
    cumulative_prod = statistics.cumulative_prod
    cumulative_sum = statistics.cumulative_sum
    diff = statistics.diff
    log_softmax = statistics.log_softmax
    logsumexp = statistics.logsumexp
    max = statistics.max
    mean = statistics.mean
    min = statistics.min
    nanmean = statistics.nanmean
    nansum = statistics.nansum
    norm = statistics.norm
    prod = statistics.prod
    softmax = statistics.softmax
    std = statistics.std
    sum = statistics.sum
    var = statistics.var

    astype = info.astype
    bernoulli = random.bernoulli
    clamp_max = aliases.clamp_max
    clamp_min = aliases.clamp_min
    diagonal = aliases.diagonal
    masked_select = aliases.masked_select
    multinomial = random.multinomial
    numel = nelement = aliases.numel
    select = aliases.select
    take_along_dim = aliases.take_along_dim
    trace = aliases.trace
    tril = creation.tril
    triu = creation.triu
