#include "onnx/table.h"

#include <map>

#include "base/error.h"

namespace frit::onnx {
namespace {

struct Entry {
  std::string_view op;
  int since;  ///< The first version of the domain in which the op means this.
  std::string_view formula;
  /// Other attributes that it accepts: `name` with any value, as it changes nothing, and `name=1` with that
  /// one.
  std::string_view accepted;
};

// Every op on windows has these attributes. `{window}` in a formula stands for them.
constexpr std::string_view kWindowAttributes =
    "[auto_pad='NOTSET', kernel_shape?, strides?, dilations?, pads?, ceil_mode=0]";

// clang-format off
constexpr Entry kStandardOps[] = {
    // Arithmetic
    {"Abs", 6, "abs($0)"},
    {"Acos", 7, "acos($0)"},
    {"Acosh", 9, "acosh($0)"},
    {"Add", 7, "add($0, $1)"},
    {"Asin", 7, "asin($0)"},
    {"Asinh", 9, "asinh($0)"},
    {"Atan", 7, "atan($0)"},
    {"Atanh", 9, "atanh($0)"},
    {"Ceil", 6, "ceil($0)"},
    {"Clip", 6, "Clip($0, either($1, min?), either($2, max?))"},
    {"Cos", 7, "cos($0)"},
    {"Cosh", 9, "cosh($0)"},
    {"Div", 7, "Div($0, $1)"},
    {"Erf", 9, "erf($0)"},
    {"Exp", 6, "exp($0)"},
    {"Expm1", 29, "expm1($0)"},
    {"Floor", 6, "floor($0)"},
    {"Log", 6, "log($0)"},
    {"Log1p", 29, "log1p($0)"},
    {"Max", 6, "chain('aten::maximum')"},
    {"Mean", 6, "div(chain('aten::add'), len($*))"},
    {"Min", 6, "chain('aten::minimum')"},
    {"Mod", 10, "Mod($0, $1, fmod=0)"},
    {"Mul", 7, "mul($0, $1)"},
    {"Neg", 6, "neg($0)"},
    {"Pow", 7, "Pow($0, $1)"},
    {"Reciprocal", 6, "reciprocal($0)"},
    {"Round", 11, "round($0)"},
    {"Sign", 9, "sign($0)"},
    {"Sin", 7, "sin($0)"},
    {"Sinh", 9, "sinh($0)"},
    {"Sqrt", 6, "sqrt($0)"},
    {"Sub", 7, "sub($0, $1)"},
    {"Sum", 6, "chain('aten::add')"},
    {"Tan", 7, "tan($0)"},

    // Logic and casts
    {"And", 7, "logical_and($0, $1)"},
    {"BitShift", 11, "BitShift($0, $1, direction, carried=False)"},
    {"BitwiseAnd", 18, "bitwise_and($0, $1)"},
    {"BitwiseNot", 18, "bitwise_not($0)"},
    {"BitwiseOr", 18, "bitwise_or($0, $1)"},
    {"BitwiseXor", 18, "bitwise_xor($0, $1)"},
    {"Cast", 6, "to($0, dtype(to))", "saturate round_mode"},
    {"CastLike", 15, "type_as($0, $1)", "saturate round_mode"},
    {"Equal", 7, "eq($0, $1)"},
    {"Greater", 7, "gt($0, $1)"},
    {"GreaterOrEqual", 12, "ge($0, $1)"},
    {"IsInf", 10,
     "logical_or(logical_and(eq($0, inf), detect_positive=1), logical_and(eq($0, -inf), "
     "detect_negative=1))"},
    {"IsNaN", 9, "isnan($0)"},
    {"Less", 7, "lt($0, $1)"},
    {"LessOrEqual", 12, "le($0, $1)"},
    {"Not", 1, "logical_not($0)"},
    {"Or", 7, "logical_or($0, $1)"},
    {"Where", 9, "where($0, $1, $2)"},
    {"Xor", 7, "logical_xor($0, $1)"},

    // Activations
    {"Celu", 12, "elu($0, alpha=1., 1, div(1., alpha=1.))"},
    {"Elu", 6, "elu($0, alpha=1.)"},
    {"GeGLU", 29, "mul(gelu($0, approximate='none'), $1)"},
    {"Gelu", 20, "gelu($0, approximate='none')"},
    {"HardSigmoid", 6, "clamp(add(mul($0, alpha=0.2), beta=0.5), 0, 1)"},
    {"HardSwish", 14, "hardswish($0)"},
    {"LeakyRelu", 6, "leaky_relu($0, alpha=0.01)"},
    {"Mish", 18, "mish($0)"},
    {"PRelu", 7, "where(lt($0, 0), mul($0, $1), $0)"},
    {"Relu", 6, "relu($0)"},
    {"Selu", 6, "elu($0, alpha=1.67326319, gamma=1.05070102)"},
    {"Shrink", 9,
     "type_as(where(lt($0, neg(lambd=0.5)), add($0, bias=0.), where(gt($0, lambd=0.5), sub($0, bias=0.), "
     "0)), $0)"},
    {"Sigmoid", 6, "sigmoid($0)"},
    {"Softplus", 1, "softplus($0)"},
    {"Softsign", 1, "div($0, add(abs($0), 1))"},
    {"SwiGLU", 28, "mul(Swish($0, alpha=1.), $1)"},
    {"Swish", 24, "Swish($0, alpha=1.)"},
    {"Tanh", 6, "tanh($0)"},
    {"ThresholdedRelu", 10, "where(gt($0, alpha=1.), $0, 0)"},

    // Shapes
    {"CenterCropPad", 18, "CenterCropPad($0, $1, axes?)"},
    {"Concat", 4, "cat($*, axis)"},
    {"ConstantOfShape", 9, "Fill($0, either(value?, scalar_tensor(0.)))"},
    {"DepthToSpace", 1, "DepthToSpace($0, blocksize, mode='DCR')"},
    {"Expand", 8, "Expand($0, $1)"},
    {"EyeLike", 9, "EyeLike($0, k=0, dtype(dtype?))"},
    {"Flatten", 1, "Flatten($0, axis=1)"},
    {"Identity", 1, "$0"},
    {"Pad", 2, "Pad($0, either($1, pads?), either($2, value?), $3, mode='constant')"},
    {"Range", 11, "Range($0, $1, $2)", "stash_type"},
    {"Reshape", 5, "Reshape($0, $1, allowzero=0)"},
    {"Shape", 1, "Shape($0, start=0, end?)"},
    {"Size", 1, "scalar_tensor(numel($0), dtype(7))"},
    {"Slice", 1, "Slice($0, either($1, starts?), either($2, ends?), either($3, axes?), $4)"},
    {"SpaceToDepth", 1, "SpaceToDepth($0, blocksize, mode='DCR')"},
    {"Split", 2, "*Split($0, either($1, split?), axis=0, results)", "num_outputs"},
    {"Squeeze", 1, "Squeeze($0, either($1, axes?))"},
    {"Tile", 6, "Tile($0, $1)"},
    {"Transpose", 1, "Transpose($0, perm?)"},
    {"Trilu", 14, "Trilu($0, $1, upper=1)"},
    {"Unsqueeze", 1, "Unsqueeze($0, either($1, axes?))"},

    // Indexing and searching
    {"Compress", 9, "Compress($0, $1, axis?)"},
    {"Gather", 1, "Gather($0, $1, axis=0)"},
    {"GatherElements", 11, "GatherElements($0, $1, axis=0)"},
    {"GatherND", 11, "GatherND($0, $1, batch_dims=0)"},
    {"NonMaxSuppression", 10,
     "LimitBoxes(SuppressBoxes($0, $1, BoxCandidates($1, $4), $3, center_point_box=0), $2)"},
    {"NonZero", 9, "NonZero($0)"},
    {"OneHot", 9, "OneHot($0, $1, $2, axis=-1)"},
    {"ReverseSequence", 10, "ReverseSequence($0, $1, batch_axis=1, time_axis=0)"},
    {"Scatter", 9, "ScatterElements($0, $1, $2, axis=0, 'none')"},
    {"ScatterElements", 11, "ScatterElements($0, $1, $2, axis=0, reduction='none')"},
    {"ScatterND", 11, "ScatterND($0, $1, $2, reduction='none')"},
    {"TensorScatter", 24, "TensorScatter($0, $1, $2, axis=-2, mode='linear')"},
    {"TopK", 1, "*TopK($0, either($1, k?), axis=-1, largest=1)", "sorted"},
    {"Unique", 11, "*Unique($0, axis?, sorted=1)"},

    // Reductions
    {"ArgMax", 1, "ArgExtreme('argmax', $0, axis=0, keepdims=1, select_last_index=0)"},
    {"ArgMin", 1, "ArgExtreme('argmin', $0, axis=0, keepdims=1, select_last_index=0)"},
    {"CumProd", 26, "Accumulate('cumprod', $0, $1, exclusive=0, reverse=0)"},
    {"CumSum", 11, "Accumulate('cumsum', $0, $1, exclusive=0, reverse=0)"},
    {"Hardmax", 1, "OverTrailing('onnx::Hardmax', $0, axis=1)"},
    {"Hardmax", 13, "Hardmax($0, axis=-1)"},
    {"LogCumSumExp", 29, "logcumsumexp($0, axis=0)"},
    {"LogSoftmax", 1, "OverTrailing('onnx::LogSoftmax', $0, axis=1)"},
    {"LogSoftmax", 13, "LogSoftmax($0, axis=-1)"},
    {"ReduceL1", 1, "Reduce('sum', abs($0), {axes})"},
    {"ReduceL2", 1, "Reduce('norm', $0, {axes})"},
    {"ReduceLogSum", 1, "Reduce('logsum', $0, {axes})"},
    {"ReduceLogSumExp", 1, "Reduce('logsumexp', $0, {axes})"},
    {"ReduceMax", 1, "Reduce('max', $0, {axes})"},
    {"ReduceMean", 1, "Reduce('mean', $0, {axes})"},
    {"ReduceMin", 1, "Reduce('min', $0, {axes})"},
    {"ReduceProd", 1, "Reduce('prod', $0, {axes})"},
    {"ReduceSum", 1, "Reduce('sum', $0, {axes})"},
    {"ReduceSumSquare", 1, "Reduce('squares', $0, {axes})"},
    {"Softmax", 1, "OverTrailing('aten::softmax', $0, axis=1)"},
    {"Softmax", 13, "softmax($0, axis=-1)"},

    // Norms and losses. ONNX Runtime's optimiser writes the two layer norms into files of any opset.
    {"BatchNormalization", 7,
     "*BatchNormalization($0, $1, $2, $3, $4, epsilon=1e-5, momentum=0.9, training_mode=0)",
     "spatial=1"},
    {"GroupNormalization", 18, "GroupNormalization($0, $1, $2, num_groups, epsilon=1e-5)", "stash_type"},
    {"InstanceNormalization", 6, "group_norm($0, size($0, 1), $1, $2, epsilon=1e-5)"},
    {"LayerNormalization", 1, "*LayerNormalization($0, $1, $2, axis=-1, epsilon=1e-5, dtype(stash_type=1))"},
    {"LpNormalization", 1, "LpNormalization($0, axis=-1, p=2)"},
    {"LRN", 1, "LRN($0, size, alpha=1e-4, beta=0.75, bias=1.)"},
    {"MeanVarianceNormalization", 9, "MeanVarianceNormalization($0, axes=[0, 2, 3], epsilon=1e-9)"},
    {"NegativeLogLikelihoodLoss", 12, "Loss($0, $1, $2, reduction='mean', ignore_index?)"},
    {"RMSNormalization", 23, "RMSNormalization($0, $1, axis=-1, epsilon=1e-5)", "stash_type"},
    {"SimplifiedLayerNormalization", 1, "RMSNormalization($0, $1, axis=-1, epsilon=1e-5)", "stash_type"},
    {"SoftmaxCrossEntropyLoss", 12,
     "*[Loss(LogSoftmax($0, 1), $1, $2, reduction='mean', ignore_index?), LogSoftmax($0, 1)]"},

    // Products and attention
    {"Attention", 23,
     "*Attention($0, $1, $2, $3, $4, $5, $6, q_num_heads=0, kv_num_heads=0, scale?, softcap=0., "
     "is_causal=0, left_window_size=-1, right_window_size=-1, qk_matmul_output_mode=0, results)",
     "softmax_precision"},
    {"Einsum", 12, "einsum(equation, $*)"},
    {"Gemm", 7, "Gemm($0, $1, $2, alpha=1., beta=1., transA=0, transB=0)"},
    {"GroupedMatMul", 29, "GroupedMatMul($0, $1, $2, $3, transB=0)"},
    {"LinearAttention", 27,
     "*LinearAttention($0, $1, $2, $3, $4, $5, update_rule='gated_delta', q_num_heads, kv_num_heads, "
     "v_num_heads=0, scale=0., results)",
     "chunk_size"},
    {"MatMul", 1, "matmul($0, $1)"},
    {"RotaryEmbedding", 23,
     "RotaryEmbedding($0, $1, $2, $3, interleaved=0, num_heads=0, rotary_embedding_dim=0)"},

    // Windows and images
    {"AffineGrid", 20, "AffineGrid($0, $1, align_corners=0)"},
    {"AveragePool", 7, "AveragePool($0, {window}, count_include_pad=0)"},
    {"CausalConvWithState", 27, "*CausalConv($0, $1, $2, $3, dilation=1, activation='none')"},
    {"Col2Im", 18, "Col2Im($0, $1, $2, {window})"},
    {"Conv", 1, "Conv($0, $1, $2, {window}, group=1)"},
    {"ConvTranspose", 1, "ConvTranspose($0, $1, $2, {window}, group=1, output_padding?, output_shape?)"},
    {"DeformConv", 19, "DeformConv($0, $1, $2, $3, $4, {window}, group=1, offset_group=1)"},
    {"GlobalAveragePool", 1, "Reduce('mean', $0, SpatialAxes($0), 1, 1)"},
    {"GlobalLpPool", 2, "linalg_vector_norm($0, p=2, SpatialAxes($0), True)"},
    {"GlobalMaxPool", 1, "Reduce('max', $0, SpatialAxes($0), 1, 1)"},
    {"GridSample", 16, "GridSample($0, $1, mode='linear', padding_mode='zeros', align_corners=0)"},
    {"LpPool", 2, "LpPool($0, {window}, p=2)"},
    {"MaxPool", 1, "*MaxPool($0, {window}, storage_order=0, results)"},
    {"MaxUnpool", 9, "MaxUnpool($0, $1, $2, {window})"},
    {"Resize", 10,
     "Resize($0, None, $1, None, None, 'stretch', [mode='nearest', 'asymmetric', 'old', 0., 0, 0, 0.])"},
    {"Resize", 11,
     "Resize($0, $1, $2, $3, axes?, keep_aspect_ratio_policy='stretch', [mode='nearest', "
     "coordinate_transformation_mode='half_pixel', nearest_mode='round_prefer_floor', "
     "cubic_coeff_a=-0.75, exclude_outside=0, antialias=0, extrapolation_value=0.])"},
    {"RoiAlign", 10,
     "RoiAlign($0, $1, $2, mode='avg', 'output_half_pixel', output_height=1, output_width=1, "
     "sampling_ratio=0, spatial_scale=1.)"},
    {"RoiAlign", 16,
     "RoiAlign($0, $1, $2, mode='avg', coordinate_transformation_mode='half_pixel', output_height=1, "
     "output_width=1, sampling_ratio=0, spatial_scale=1.)"},
    {"Upsample", 7,
     "Resize($0, None, either($1, scales?), None, None, 'stretch', [mode='nearest', 'asymmetric', 'old', "
     "0., 0, 0, 0.])"},

    // Signals
    {"BlackmanWindow", 17, "CosineWindow($0, [0.42, 0.5, 0.08], periodic=1, dtype(output_datatype=1))"},
    {"DFT", 17, "DFT($0, $1, axis=1, inverse=0, onesided=0)"},
    {"DFT", 20, "DFT($0, $1, either($2, -2), inverse=0, onesided=0)"},
    {"HammingWindow", 17,
     "CosineWindow($0, [div(25., 46), div(21., 46)], periodic=1, dtype(output_datatype=1))"},
    {"HammingWindow", 29, "CosineWindow($0, [alpha=0.54, beta=0.46], periodic=1, dtype(output_datatype=1))"},
    {"HannWindow", 17, "CosineWindow($0, [0.5, 0.5], periodic=1, dtype(output_datatype=1))"},
    {"MelWeightMatrix", 17, "MelWeightMatrix($0, $1, $2, $3, $4, dtype(output_datatype=1))"},
    {"STFT", 17, "STFT($0, $1, $2, $3, onesided=1)"},

    // Quantization
    {"ConvInteger", 10, "ConvInteger($0, $1, $2, $3, {window}, group=1)"},
    {"DequantizeLinear", 10, "Dequantize($0, $1, $2, axis=1, block_size=0, dtype(output_dtype?))"},
    {"DynamicQuantizeLinear", 11, "*DynamicQuantize($0)"},
    {"MatMulInteger", 10, "MatMulInteger($0, $1, $2, $3)"},
    {"QLinearConv", 10, "Requantize(ConvCentred($0, $3, $2, $5, {window}, group=1), $8, $1, $4, 1, $6, $7)"},
    {"QLinearMatMul", 10, "Requantize(MatMulCentred($0, $3, $2, $5), None, $1, $4, -1, $6, $7)"},
    {"QuantizeLinear", 10,
     "Quantize($0, $1, $2, axis=1, block_size=0, dtype(output_dtype?), limits)",
     "saturate precision"},

    // Random numbers. They come from Frit's own generator and seed.
    {"Bernoulli", 15,
     "to(lt(Random('rand', Shape($0, 0), dtype(11)), $0), either(dtype(dtype?), prim::dtype($0)))",
     "seed"},
    {"Dropout", 7, "*RandomDropout($0, $1, $2)", "ratio seed"},
    {"Multinomial", 7, "to(RandomChoice(softmax($0, 1), sample_size=1), dtype(dtype=6))", "seed"},
    {"RandomNormal", 1, "add(mul(Random('randn', shape, dtype(dtype=1)), scale=1.), mean=0.)", "seed"},
    {"RandomNormalLike", 1,
     "add(mul(Random('randn', Shape($0, 0), either(dtype(dtype?), prim::dtype($0))), scale=1.), mean=0.)",
     "seed"},
    {"RandomUniform", 1,
     "add(mul(Random('rand', shape, dtype(dtype=1)), sub(high=1., low=0.)), low=0.)",
     "seed"},
    {"RandomUniformLike", 1,
     "add(mul(Random('rand', Shape($0, 0), either(dtype(dtype?), prim::dtype($0))), sub(high=1., "
     "low=0.)), low=0.)",
     "seed"},

    // A sequence is a list, and an optional is its value or None.
    {"ConcatFromSequence", 11, "ConcatFromSequence($0, axis, new_axis=0)"},
    {"Optional", 15, "$0", "type"},
    {"OptionalGetElement", 15, "$0"},
    {"OptionalHasElement", 15, "scalar_tensor(__isnot__($0, None), dtype(9))"},
    {"SequenceAt", 11, "__getitem__($0, Int($1))"},
    {"SequenceConstruct", 11, "$*"},
    {"SequenceEmpty", 11, "[]", "dtype"},
    {"SequenceErase", 11, "SequenceErase($0, $1)"},
    {"SequenceInsert", 11, "SequenceInsert($0, $1, $2)"},
    {"SequenceLength", 11, "scalar_tensor(len($0), dtype(7))"},
    {"SplitToSequence", 11, "SplitToSequence($0, $1, axis=0, keepdims=1)"},
};

constexpr Entry kMicrosoftOps[] = {
    {"BiasAdd", 1, "add(add($0, $1), $2)"},
    {"BiasGelu", 1, "gelu(add($0, $1))"},
    {"FastGelu", 1, "gelu(AddAny($0, $1), 'tanh')"},
    {"Gelu", 1, "gelu($0)"},
    {"QuickGelu", 1, "Swish($0, alpha=1.702)"},

    {"EmbedLayerNormalization", 1,
     "*EmbedLayerNormalization($0, $1, $2, $3, $4, $5, $6, $7, $8, epsilon=1e-12)",
     "mask_index_type"},
    {"SkipLayerNormalization", 1, "*SkipNormalization(add(AddAny($0, $4), $1), $2, $3, epsilon=1e-12, 1)"},
    {"SkipSimplifiedLayerNormalization", 1,
     "*SkipNormalization(add(AddAny($0, $3), $1), $2, None, epsilon=1e-12, 0)"},

    {"FusedConv", 1,
     "Activate(AddAny(Conv($0, $1, $2, {window}, group=1), $3), activation, activation_params?)"},
    {"FusedGemm", 1,
     "Activate(Gemm($0, $1, $2, alpha=1., beta=1., transA=0, transB=0), activation, [activation_alpha?, "
     "activation_beta?])"},
    {"FusedMatMul", 1, "FusedMatMul($0, $1, alpha=1., transA=0, transB=0, transBatchA=0, transBatchB=0)"},

    {"Attention", 1,
     "*PackedAttention(add(matmul($0, $1), either($2, 0)), $3, $4, $5, num_heads, qkv_hidden_sizes?, "
     "scale=0., mask_filter_value=-10000., unidirectional=0)",
     "do_rotary=0 past_present_share_buffer=0 rotary_embedding_dim"},
    {"GroupQueryAttention", 1,
     "*GroupQueryAttention($0, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, num_heads, kv_num_heads, "
     "scale=0., softcap=0., local_window_size=-1, do_rotary=0, rotary_interleaved=0)",
     "qk_output=0 smooth_softmax=0"},
    {"MultiHeadAttention", 1,
     "*MultiHeadAttention($0, $1, $2, $3, $4, $5, $6, $7, num_heads, scale=0., mask_filter_value=-10000., "
     "unidirectional=0)"},
    {"RotaryEmbedding", 1,
     "RotaryEmbedding($0, $2, $3, $1, interleaved=0, num_heads=0, rotary_embedding_dim=0)",
     "scale=1. is_packed_batching=0"},

    {"DequantizeLinear", 1, "Dequantize($0, $1, $2, axis=1, 0)"},
    {"DynamicQuantizeMatMul", 1, "DynamicMatMul($0, $1, $2, $3, $4)"},
    {"GatherBlockQuantized", 1,
     "GatherBlockQuantized($0, $1, $2, $3, gather_axis=0, quantize_axis=1, block_size=128, bits=4, "
     "carried=False)"},
    {"MatMulIntegerToFloat", 1, "AddAny(Requantize(MatMulCentred($0, $1, $4, $5), None, $2, $3, -1), $6)"},
    {"MatMulNBits", 1, "MatMulNBits($0, $1, $2, $3, $4, $5, K, N, bits=4, block_size)", "accuracy_level"},
    {"QAttention", 1,
     "*PackedAttention(add(Requantize(MatMulCentred($0, $1, $6, $7), None, $3, $4, -1), $2), $5, $8, "
     "None, num_heads, None, scale=0., mask_filter_value=-10000., unidirectional=0)"},
    {"QEmbedLayerNormalization", 1,
     "*EmbedLayerNormalization($0, $1, Dequantize($2, $8, $13, 0, 0), Dequantize($3, $9, $14, 0, 0), "
     "given($4, Dequantize($4, $10, $15, 0, 0)), Dequantize($5, $11, $16, 0, 0), Dequantize($6, $12, $17, "
     "0, 0), $7, None, epsilon=1e-12)",
     "mask_index_type"},
    {"QGemm", 1, "QGemm($0, $1, $2, $3, $4, $5, $6, $7, $8, alpha=1., transA=0, transB=0)"},
    {"QLinearAdd", 1, "Quantize(add({real}, Dequantize($3, $4, $5, 0, 0)), $6, $7, 0, 0, prim::dtype($0))"},
    {"QLinearAveragePool", 1,
     "Quantize(ChannelsLast(AveragePool(ChannelsFirst({real}, channels_last=0), {window}, "
     "count_include_pad=0), channels_last=0), $3, $4, 0, 0, prim::dtype($0))"},
    {"QLinearConcat", 1, "QLinearConcat($*, axis)"},
    {"QLinearGlobalAveragePool", 1,
     "Quantize(Reduce('mean', {real}, SpatialAxes($0, channels_last=0), 1, 1), $3, $4, 0, 0, "
     "prim::dtype($0))"},
    {"QLinearLeakyRelu", 1, "Quantize(leaky_relu({real}, alpha=0.01), $3, $4, 0, 0, prim::dtype($0))"},
    {"QLinearMul", 1, "Quantize(mul({real}, Dequantize($3, $4, $5, 0, 0)), $6, $7, 0, 0, prim::dtype($0))"},
    {"QLinearSigmoid", 1, "Quantize(sigmoid({real}), $3, $4, 0, 0, prim::dtype($0))"},
    {"QLinearSoftmax", 1, "Quantize(SoftmaxOfOpset({real}, axis=-1, opset), $3, $4, 0, 0, prim::dtype($0))"},
    {"QLinearWhere", 1,
     "Quantize(where($0, Dequantize($1, $2, $3, 0, 0), Dequantize($4, $5, $6, 0, 0)), $7, $8, 0, 0)"},
    {"QuantizeLinear", 1, "Quantize($0, $1, $2, axis=1, 0, None, limits)"},
};
// clang-format on

void noteUses(const Formula& formula, Row& row) {
  if (formula.kind == Formula::Kind::Input) row.inputs = std::max(row.inputs, formula.position + 1);
  if (formula.kind == Formula::Kind::Inputs || formula.name == "aten::chain") row.inputs = SIZE_MAX;
  if (formula.kind == Formula::Kind::Name) row.attributes.insert(formula.name);
  for (const Formula& part : formula.parts) noteUses(part, row);
}

Row makeRow(const Entry& entry) {
  const bool several = entry.formula.starts_with('*');
  Row row{parseFormula(fmt::format(fmt::runtime(entry.formula.substr(several ? 1 : 0)),
                                   fmt::arg("window", kWindowAttributes),
                                   fmt::arg("axes", "either($1, axes?), keepdims=1, noop_with_empty_axes=0"),
                                   fmt::arg("real", "Dequantize($0, $1, $2, 0, 0)"))),
          several};
  noteUses(row.formula, row);
  const Formula accepted = parseFormula(fmt::format("[{}]", entry.accepted));
  for (const Formula& other : accepted.parts) {
    row.attributes.insert(other.name);
    if (!other.parts.empty()) row.fixed.emplace(other.name, other.parts[0].constant);
  }
  return row;
}

/// By domain and op, and then by version, the newest first.
using Rows = std::map<std::pair<std::string_view, std::string_view>, std::map<int64_t, Row, std::greater<>>>;

Rows makeRows() {
  Rows rows;
  for (const Entry& entry : kStandardOps) rows[{"", entry.op}][entry.since] = makeRow(entry);
  for (const Entry& entry : kMicrosoftOps) rows[{"com.microsoft", entry.op}][entry.since] = makeRow(entry);
  return rows;
}

}  // namespace

const Row* findRow(std::string_view domain, std::string_view op, int64_t version) {
  static const Rows kRows = makeRows();
  const auto versions = kRows.find({domain, op});
  if (versions == kRows.end()) return nullptr;
  const auto found = versions->second.lower_bound(version);
  return found == versions->second.end() ? nullptr : &found->second;
}

}  // namespace frit::onnx
