#map = affine_map<(d0) -> (d0)>
#map1 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map2 = affine_map<(d0, d1, d2, d3) -> (d1, 0, 0)>
#map3 = affine_map<(d0, d1, d2, d3) -> (d0, d1, 0, 0)>
#map4 = affine_map<(d0, d1) -> (d0, d1)>
#map5 = affine_map<(d0, d1) -> (d1)>
module {
  func.func @main(%arg0: tensor<?x3x8x8xf32>) -> tensor<?x3xf32> {
    %c0 = arith.constant 0 : index
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 1.000000e+00 : f32
    %cst_1 = arith.constant 0xFF800000 : f32
    %cst_2 = arith.constant dense_resource<torch_tensor_3_torch.float32> : tensor<3xf32>
    %cst_3 = arith.constant dense_resource<torch_tensor_3_4_torch.float32> : tensor<3x4xf32>
    %cst_4 = arith.constant dense_resource<torch_tensor_4_torch.float32_4> : tensor<4xf32>
    %cst_5 = arith.constant dense_resource<torch_tensor_4_torch.float32_3> : tensor<4xf32>
    %cst_6 = arith.constant 1.000000e-05 : f64
    %cst_7 = arith.constant dense_resource<torch_tensor_4_torch.float32_2> : tensor<4xf32>
    %cst_8 = arith.constant dense_resource<torch_tensor_4_torch.float32_1> : tensor<4xf32>
    %cst_9 = arith.constant dense_resource<torch_tensor_4_torch.float32> : tensor<4xf32>
    %cst_10 = arith.constant dense_resource<torch_tensor_4_3_3_3_torch.float32> : tensor<4x3x3x3xf32>
    %cst_11 = arith.constant 4.000000e+00 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x3x8x8xf32>
    %padded = tensor.pad %arg0 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst : f32
    } : tensor<?x3x8x8xf32> to tensor<?x3x10x10xf32>
    %0 = tensor.empty(%dim) : tensor<?x4x4x4xf32>
    %broadcasted = linalg.broadcast ins(%cst_9 : tensor<4xf32>) outs(%0 : tensor<?x4x4x4xf32>) dimensions = [0, 2, 3] 
    %1 = linalg.conv_2d_nchw_fchw {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>} ins(%padded, %cst_10 : tensor<?x3x10x10xf32>, tensor<4x3x3x3xf32>) outs(%broadcasted : tensor<?x4x4x4xf32>) -> tensor<?x4x4x4xf32>
    %2 = tensor.empty() : tensor<4xf32>
    %3 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%cst_7 : tensor<4xf32>) outs(%2 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %24 = arith.truncf %cst_6 : f64 to f32
      %25 = arith.addf %in, %24 : f32
      linalg.yield %25 : f32
    } -> tensor<4xf32>
    %4 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%3 : tensor<4xf32>) outs(%2 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %24 = math.sqrt %in : f32
      linalg.yield %24 : f32
    } -> tensor<4xf32>
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%4 : tensor<4xf32>) outs(%2 : tensor<4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %24 = arith.cmpf one, %in, %cst : f32
      cf.assert %24, "unimplemented: tensor with zero element"
      %25 = arith.divf %cst_0, %in : f32
      linalg.yield %25 : f32
    } -> tensor<4xf32>
    %expanded = tensor.expand_shape %cst_8 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %expanded_12 = tensor.expand_shape %5 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %6 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%1, %expanded : tensor<?x4x4x4xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<?x4x4x4xf32>) {
    ^bb0(%in: f32, %in_16: f32, %out: f32):
      %24 = arith.subf %in, %in_16 : f32
      linalg.yield %24 : f32
    } -> tensor<?x4x4x4xf32>
    %7 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%6, %expanded_12 : tensor<?x4x4x4xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<?x4x4x4xf32>) {
    ^bb0(%in: f32, %in_16: f32, %out: f32):
      %24 = arith.mulf %in, %in_16 : f32
      linalg.yield %24 : f32
    } -> tensor<?x4x4x4xf32>
    %expanded_13 = tensor.expand_shape %cst_5 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %8 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%7, %expanded_13 : tensor<?x4x4x4xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<?x4x4x4xf32>) {
    ^bb0(%in: f32, %in_16: f32, %out: f32):
      %24 = arith.mulf %in, %in_16 : f32
      linalg.yield %24 : f32
    } -> tensor<?x4x4x4xf32>
    %expanded_14 = tensor.expand_shape %cst_4 [[0, 1, 2]] output_shape [4, 1, 1] : tensor<4xf32> into tensor<4x1x1xf32>
    %9 = linalg.generic {indexing_maps = [#map1, #map2, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%8, %expanded_14 : tensor<?x4x4x4xf32>, tensor<4x1x1xf32>) outs(%0 : tensor<?x4x4x4xf32>) {
    ^bb0(%in: f32, %in_16: f32, %out: f32):
      %24 = arith.addf %in, %in_16 : f32
      linalg.yield %24 : f32
    } -> tensor<?x4x4x4xf32>
    %10 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%9 : tensor<?x4x4x4xf32>) outs(%0 : tensor<?x4x4x4xf32>) {
    ^bb0(%in: f32, %out: f32):
      %24 = arith.cmpf ugt, %in, %cst : f32
      %25 = arith.select %24, %in, %cst : f32
      linalg.yield %25 : f32
    } -> tensor<?x4x4x4xf32>
    %padded_15 = tensor.pad %10 low[0, 0, 1, 1] high[0, 0, 1, 1] {
    ^bb0(%arg1: index, %arg2: index, %arg3: index, %arg4: index):
      tensor.yield %cst_1 : f32
    } : tensor<?x4x4x4xf32> to tensor<?x4x6x6xf32>
    %11 = tensor.empty(%dim) : tensor<?x4x2x2xf32>
    %12 = linalg.fill ins(%cst_1 : f32) outs(%11 : tensor<?x4x2x2xf32>) -> tensor<?x4x2x2xf32>
    %13 = tensor.empty() : tensor<3x3xf32>
    %14 = linalg.pooling_nchw_max {dilations = dense<1> : vector<2xi64>, strides = dense<2> : vector<2xi64>} ins(%padded_15, %13 : tensor<?x4x6x6xf32>, tensor<3x3xf32>) outs(%12 : tensor<?x4x2x2xf32>) -> tensor<?x4x2x2xf32>
    %15 = tensor.empty(%dim) : tensor<?x4x1x1xf32>
    %16 = linalg.fill ins(%cst : f32) outs(%15 : tensor<?x4x1x1xf32>) -> tensor<?x4x1x1xf32>
    %17 = linalg.generic {indexing_maps = [#map1, #map3], iterator_types = ["parallel", "parallel", "reduction", "reduction"]} ins(%14 : tensor<?x4x2x2xf32>) outs(%16 : tensor<?x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %24 = arith.addf %in, %out : f32
      linalg.yield %24 : f32
    } -> tensor<?x4x1x1xf32>
    %18 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%17 : tensor<?x4x1x1xf32>) outs(%15 : tensor<?x4x1x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %24 = arith.divf %in, %cst_11 : f32
      linalg.yield %24 : f32
    } -> tensor<?x4x1x1xf32>
    %collapsed = tensor.collapse_shape %18 [[0], [1, 2, 3]] : tensor<?x4x1x1xf32> into tensor<?x4xf32>
    %19 = tensor.empty() : tensor<4x3xf32>
    %transposed = linalg.transpose ins(%cst_3 : tensor<3x4xf32>) outs(%19 : tensor<4x3xf32>) permutation = [1, 0] 
    %20 = tensor.empty(%dim) : tensor<?x3xf32>
    %21 = linalg.fill ins(%cst : f32) outs(%20 : tensor<?x3xf32>) -> tensor<?x3xf32>
    %22 = linalg.matmul ins(%collapsed, %transposed : tensor<?x4xf32>, tensor<4x3xf32>) outs(%21 : tensor<?x3xf32>) -> tensor<?x3xf32>
    %23 = linalg.generic {indexing_maps = [#map4, #map5, #map4], iterator_types = ["parallel", "parallel"]} ins(%22, %cst_2 : tensor<?x3xf32>, tensor<3xf32>) outs(%20 : tensor<?x3xf32>) {
    ^bb0(%in: f32, %in_16: f32, %out: f32):
      %24 = arith.addf %in, %in_16 : f32
      linalg.yield %24 : f32
    } -> tensor<?x3xf32>
    return %23 : tensor<?x3xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_3_torch.float32: "0x04000000D4F860BE24B800BED67DE63E",
      torch_tensor_3_4_torch.float32: "0x040000001CEE103EC03552BDD014FA3D2468613E5897E1BE368E9CBE4AFBF83E1CD4E23E785D49BEE4EAE13EBC2EE1BE5490CEBE",
      torch_tensor_4_torch.float32_4: "0x0400000000000000000000000000000000000000",
      torch_tensor_4_torch.float32_3: "0x040000000000803F0000803F0000803F0000803F",
      torch_tensor_4_torch.float32_2: "0x040000008F79173FCE4C943F2CD9703F188A123F",
      torch_tensor_4_torch.float32_1: "0x040000001F5C54BB851F3B3D147C983D175C963D",
      torch_tensor_4_torch.float32: "0x04000000BC57F33DDFD5F83D7029413EE371F0BD",
      torch_tensor_4_3_3_3_torch.float32: "0x0400000016A4923A1A24A53D2DF1393E3786C0BD867E3FBD15D842BD7E8D31BE60F0B5BD6771C83DF1E6BC3DEF75893DA4577EBD114942BEC327113E3C0199BDF1B797BC7640D5BCCDB608BEB1C9223E74C5DFBD85EB4DBDF18BCB3DDF0A3B3E6737293EB87755BD064B2DBE8652383DB29D49BDDB8089BDB5BCBBBC5B013D3E1D19FF3D92830FBEB9C1443E36E581BC5096A4BDA8490F3E26B91DBE9F900EBD87D038BEB597A93DAA525BBD76393A3EFCE794BDF506053EA7A0FB3DCFB829BE64C2233E08DC7C3C78F3383E3785113D9ACA143E4071E73D550AEABA15DC953D4748D33D14DF85BCA5C603BEAFB2393D94F5513CD85F9EB9F3D609BE0D24F53BEF1E2BBC8781AD3D981064BDC378D6BC8BCEE43DA053163EBF86B73CB8330DBE58F5053EEFC7C5BC828ED8BD4E94123D44696B3CC96336BE376A493DF39A1ABEBD0B863D943B433C16A15EBD1CC408BE53382C3ED8093E3CC7AC31BE5F24483C769B433E04A6033EA67E1F3E03D7333EC80955BDA6330D3E1F90073EA26355BDEAE87A3DE4CCA13D2C99D9BD22A9D03DB2ADE83DF62817BEF51FDF3C1709113E1BCFE93DECC264BD89DAEFBDB50C1EBC450CBA3C"
    }
  }
#-}
