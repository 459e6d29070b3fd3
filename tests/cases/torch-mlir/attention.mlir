#map = affine_map<(d0, d1, d2) -> (d0, d1)>
#map1 = affine_map<(d0, d1, d2) -> (d0, d1, d2)>
#map2 = affine_map<()[s0] -> (s0 * 5)>
#map3 = affine_map<(d0, d1) -> (d0, d1)>
#map4 = affine_map<(d0, d1) -> (d1)>
#map5 = affine_map<(d0, d1, d2) -> (d0, d1, 0)>
#map6 = affine_map<(d0, d1, d2) -> (d2)>
#map7 = affine_map<(d0, d1, d2) -> (d0, d2)>
module {
  func.func @main(%arg0: tensor<?x5xi64>) -> tensor<?x5x8xf32> {
    %true = arith.constant true
    %c0_i64 = arith.constant 0 : i64
    %c1 = arith.constant 1 : index
    %c0 = arith.constant 0 : index
    %c5 = arith.constant 5 : index
    %c10 = arith.constant 10 : index
    %cst = arith.constant 0.000000e+00 : f32
    %cst_0 = arith.constant 0xFF800000 : f32
    %cst_1 = arith.constant 0.000000e+00 : f64
    %cst_2 = arith.constant 1.000000e+00 : f32
    %cst_3 = arith.constant 5.000000e-01 : f32
    %cst_4 = arith.constant dense_resource<torch_tensor_8_torch.float32_2> : tensor<8xf32>
    %cst_5 = arith.constant dense_resource<torch_tensor_8_torch.float32_1> : tensor<8xf32>
    %cst_6 = arith.constant 1.000000e-05 : f64
    %cst_7 = arith.constant dense_resource<torch_tensor_8_torch.float32> : tensor<8xf32>
    %cst_8 = arith.constant dense_resource<torch_tensor_8_8_torch.float32> : tensor<8x8xf32>
    %cst_9 = arith.constant dense_resource<torch_tensor_10_8_torch.float32> : tensor<10x8xf32>
    %cst_10 = arith.constant 8.000000e+00 : f64
    %cst_11 = arith.constant 8.000000e+00 : f32
    %cst_12 = arith.constant 1.41421354 : f32
    %dim = tensor.dim %arg0, %c0 : tensor<?x5xi64>
    %0 = arith.index_cast %dim : index to i64
    %1 = tensor.empty(%dim) : tensor<?x5x8xf32>
    %2 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%arg0 : tensor<?x5xi64>) outs(%1 : tensor<?x5x8xf32>) {
    ^bb0(%in: i64, %out: f32):
      %62 = arith.index_cast %in : i64 to index
      %63 = linalg.index 2 : index
      %64 = arith.cmpi slt, %62, %c10 : index
      cf.assert %64, "index must be smaller than dim size"
      %65 = arith.cmpi sge, %in, %c0_i64 : i64
      cf.assert %65, "index must be larger or equal to 0"
      %extracted = tensor.extract %cst_9[%62, %63] : tensor<10x8xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x5x8xf32>
    %collapsed = tensor.collapse_shape %2 [[0, 1], [2]] : tensor<?x5x8xf32> into tensor<?x8xf32>
    %3 = tensor.empty() : tensor<8x8xf32>
    %transposed = linalg.transpose ins(%cst_8 : tensor<8x8xf32>) outs(%3 : tensor<8x8xf32>) permutation = [1, 0] 
    %4 = affine.apply #map2()[%dim]
    %5 = tensor.empty(%4) : tensor<?x8xf32>
    %6 = linalg.fill ins(%cst : f32) outs(%5 : tensor<?x8xf32>) -> tensor<?x8xf32>
    %7 = linalg.matmul ins(%collapsed, %transposed : tensor<?x8xf32>, tensor<8x8xf32>) outs(%6 : tensor<?x8xf32>) -> tensor<?x8xf32>
    %8 = linalg.generic {indexing_maps = [#map3, #map4, #map3], iterator_types = ["parallel", "parallel"]} ins(%7, %cst_7 : tensor<?x8xf32>, tensor<8xf32>) outs(%5 : tensor<?x8xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %62 = arith.addf %in, %in_17 : f32
      linalg.yield %62 : f32
    } -> tensor<?x8xf32>
    %9 = arith.divsi %4, %c5 : index
    %expanded = tensor.expand_shape %8 [[0, 1], [2]] output_shape [%9, 5, 8] : tensor<?x8xf32> into tensor<?x5x8xf32>
    %10 = tensor.empty(%dim) : tensor<?x8x5xf32>
    %transposed_13 = linalg.transpose ins(%2 : tensor<?x5x8xf32>) outs(%10 : tensor<?x8x5xf32>) permutation = [0, 2, 1] 
    %11 = arith.cmpi sge, %0, %c0_i64 : i64
    cf.assert %11, "unimplemented: dynamic negative broadcast sizes"
    %12 = tensor.empty(%dim) : tensor<?x5x8xf32>
    %13 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel", "parallel", "parallel"]} outs(%12 : tensor<?x5x8xf32>) {
    ^bb0(%out: f32):
      %62 = linalg.index 0 : index
      %63 = linalg.index 1 : index
      %64 = linalg.index 2 : index
      %65 = arith.cmpi eq, %9, %c1 : index
      %66 = arith.select %65, %c0, %62 : index
      %extracted = tensor.extract %expanded[%66, %63, %64] : tensor<?x5x8xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x5x8xf32>
    cf.assert %11, "unimplemented: dynamic negative broadcast sizes"
    %14 = tensor.empty(%dim) : tensor<?x8x5xf32>
    %15 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel", "parallel", "parallel"]} outs(%14 : tensor<?x8x5xf32>) {
    ^bb0(%out: f32):
      %62 = linalg.index 0 : index
      %63 = linalg.index 1 : index
      %64 = linalg.index 2 : index
      %65 = arith.cmpi eq, %dim, %c1 : index
      %66 = arith.select %65, %c0, %62 : index
      %extracted = tensor.extract %transposed_13[%66, %63, %64] : tensor<?x8x5xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x8x5xf32>
    %16 = tensor.empty(%dim) : tensor<?x5x5xf32>
    %17 = linalg.fill ins(%cst : f32) outs(%16 : tensor<?x5x5xf32>) -> tensor<?x5x5xf32>
    %18 = linalg.batch_matmul ins(%13, %15 : tensor<?x5x8xf32>, tensor<?x8x5xf32>) outs(%17 : tensor<?x5x5xf32>) -> tensor<?x5x5xf32>
    %19 = tensor.empty(%dim) : tensor<?x5xi64>
    %20 = linalg.fill ins(%c0_i64 : i64) outs(%19 : tensor<?x5xi64>) -> tensor<?x5xi64>
    %21 = tensor.empty(%dim) : tensor<?x5xf32>
    %22 = linalg.fill ins(%cst_0 : f32) outs(%21 : tensor<?x5xf32>) -> tensor<?x5xf32>
    %23:2 = linalg.generic {indexing_maps = [#map1, #map, #map], iterator_types = ["parallel", "parallel", "reduction"]} ins(%18 : tensor<?x5x5xf32>) outs(%22, %20 : tensor<?x5xf32>, tensor<?x5xi64>) {
    ^bb0(%in: f32, %out: f32, %out_17: i64):
      %62 = linalg.index 2 : index
      %63 = arith.index_cast %62 : index to i64
      %64 = arith.maximumf %in, %out : f32
      %65 = arith.cmpf ogt, %in, %out : f32
      %66 = arith.select %65, %63, %out_17 : i64
      linalg.yield %64, %66 : f32, i64
    } -> (tensor<?x5xf32>, tensor<?x5xi64>)
    %expanded_14 = tensor.expand_shape %23#0 [[0], [1, 2]] output_shape [%dim, 5, 1] : tensor<?x5xf32> into tensor<?x5x1xf32>
    %24 = linalg.generic {indexing_maps = [#map1, #map5, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%18, %expanded_14 : tensor<?x5x5xf32>, tensor<?x5x1xf32>) outs(%16 : tensor<?x5x5xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %62 = arith.subf %in, %in_17 : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x5xf32>
    %25 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%24 : tensor<?x5x5xf32>) outs(%16 : tensor<?x5x5xf32>) {
    ^bb0(%in: f32, %out: f32):
      %62 = math.exp %in : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x5xf32>
    %26 = tensor.empty(%dim) : tensor<?x5x1xf32>
    %27 = linalg.fill ins(%cst : f32) outs(%26 : tensor<?x5x1xf32>) -> tensor<?x5x1xf32>
    %28 = linalg.generic {indexing_maps = [#map1, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%25 : tensor<?x5x5xf32>) outs(%27 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %62 = arith.addf %in, %out : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x1xf32>
    %29 = linalg.generic {indexing_maps = [#map1, #map5, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%25, %28 : tensor<?x5x5xf32>, tensor<?x5x1xf32>) outs(%16 : tensor<?x5x5xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %62 = arith.divf %in, %in_17 : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x5xf32>
    cf.assert %11, "unimplemented: dynamic negative broadcast sizes"
    %30 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel", "parallel", "parallel"]} outs(%16 : tensor<?x5x5xf32>) {
    ^bb0(%out: f32):
      %62 = linalg.index 0 : index
      %63 = linalg.index 1 : index
      %64 = linalg.index 2 : index
      %65 = arith.cmpi eq, %dim, %c1 : index
      %66 = arith.select %65, %c0, %62 : index
      %extracted = tensor.extract %29[%66, %63, %64] : tensor<?x5x5xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x5x5xf32>
    cf.assert %11, "unimplemented: dynamic negative broadcast sizes"
    %31 = linalg.generic {indexing_maps = [#map1], iterator_types = ["parallel", "parallel", "parallel"]} outs(%12 : tensor<?x5x8xf32>) {
    ^bb0(%out: f32):
      %62 = linalg.index 0 : index
      %63 = linalg.index 1 : index
      %64 = linalg.index 2 : index
      %65 = arith.cmpi eq, %dim, %c1 : index
      %66 = arith.select %65, %c0, %62 : index
      %extracted = tensor.extract %2[%66, %63, %64] : tensor<?x5x8xf32>
      linalg.yield %extracted : f32
    } -> tensor<?x5x8xf32>
    %32 = linalg.fill ins(%cst : f32) outs(%12 : tensor<?x5x8xf32>) -> tensor<?x5x8xf32>
    %33 = linalg.batch_matmul ins(%30, %31 : tensor<?x5x5xf32>, tensor<?x5x8xf32>) outs(%32 : tensor<?x5x8xf32>) -> tensor<?x5x8xf32>
    %34 = tensor.empty(%dim) : tensor<?x5x8xf64>
    %35 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%33 : tensor<?x5x8xf32>) outs(%34 : tensor<?x5x8xf64>) {
    ^bb0(%in: f32, %out: f64):
      %62 = arith.extf %in : f32 to f64
      linalg.yield %62 : f64
    } -> tensor<?x5x8xf64>
    %36 = tensor.empty(%dim) : tensor<?x5x1xf64>
    %37 = linalg.fill ins(%cst_1 : f64) outs(%36 : tensor<?x5x1xf64>) -> tensor<?x5x1xf64>
    %38 = linalg.generic {indexing_maps = [#map1, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%35 : tensor<?x5x8xf64>) outs(%37 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %62 = arith.addf %in, %out : f64
      linalg.yield %62 : f64
    } -> tensor<?x5x1xf64>
    %39 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%38 : tensor<?x5x1xf64>) outs(%36 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %62 = arith.divf %in, %cst_10 : f64
      linalg.yield %62 : f64
    } -> tensor<?x5x1xf64>
    %40 = linalg.generic {indexing_maps = [#map1, #map5, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%35, %39 : tensor<?x5x8xf64>, tensor<?x5x1xf64>) outs(%34 : tensor<?x5x8xf64>) {
    ^bb0(%in: f64, %in_17: f64, %out: f64):
      %62 = arith.subf %in, %in_17 : f64
      linalg.yield %62 : f64
    } -> tensor<?x5x8xf64>
    %41 = linalg.generic {indexing_maps = [#map1, #map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%40, %40 : tensor<?x5x8xf64>, tensor<?x5x8xf64>) outs(%34 : tensor<?x5x8xf64>) {
    ^bb0(%in: f64, %in_17: f64, %out: f64):
      %62 = arith.mulf %in, %in_17 : f64
      linalg.yield %62 : f64
    } -> tensor<?x5x8xf64>
    %42 = linalg.generic {indexing_maps = [#map1, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%41 : tensor<?x5x8xf64>) outs(%37 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %62 = arith.addf %in, %out : f64
      linalg.yield %62 : f64
    } -> tensor<?x5x1xf64>
    %43 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%42 : tensor<?x5x1xf64>) outs(%36 : tensor<?x5x1xf64>) {
    ^bb0(%in: f64, %out: f64):
      %62 = arith.divf %in, %cst_10 : f64
      linalg.yield %62 : f64
    } -> tensor<?x5x1xf64>
    %44 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%43 : tensor<?x5x1xf64>) outs(%26 : tensor<?x5x1xf32>) {
    ^bb0(%in: f64, %out: f32):
      %62 = arith.truncf %in : f64 to f32
      linalg.yield %62 : f32
    } -> tensor<?x5x1xf32>
    %45 = linalg.generic {indexing_maps = [#map1, #map5], iterator_types = ["parallel", "parallel", "reduction"]} ins(%33 : tensor<?x5x8xf32>) outs(%27 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %62 = arith.addf %in, %out : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x1xf32>
    %46 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%45 : tensor<?x5x1xf32>) outs(%26 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %62 = arith.divf %in, %cst_11 : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x1xf32>
    %47 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%44 : tensor<?x5x1xf32>) outs(%26 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %62 = arith.truncf %cst_6 : f64 to f32
      %63 = arith.addf %in, %62 : f32
      linalg.yield %63 : f32
    } -> tensor<?x5x1xf32>
    %48 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%47 : tensor<?x5x1xf32>) outs(%26 : tensor<?x5x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %62 = math.rsqrt %in : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x1xf32>
    %49 = linalg.generic {indexing_maps = [#map1, #map5, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%33, %46 : tensor<?x5x8xf32>, tensor<?x5x1xf32>) outs(%12 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %62 = arith.subf %in, %in_17 : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x8xf32>
    %50 = linalg.generic {indexing_maps = [#map1, #map5, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%49, %48 : tensor<?x5x8xf32>, tensor<?x5x1xf32>) outs(%12 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %62 = arith.mulf %in, %in_17 : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x8xf32>
    %51 = linalg.generic {indexing_maps = [#map1, #map6, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%50, %cst_5 : tensor<?x5x8xf32>, tensor<8xf32>) outs(%12 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %62 = arith.mulf %in, %in_17 : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x8xf32>
    %52 = linalg.generic {indexing_maps = [#map1, #map6, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%51, %cst_4 : tensor<?x5x8xf32>, tensor<8xf32>) outs(%12 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_17: f32, %out: f32):
      %62 = arith.addf %in, %in_17 : f32
      linalg.yield %62 : f32
    } -> tensor<?x5x8xf32>
    %53 = linalg.generic {indexing_maps = [#map1, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%52 : tensor<?x5x8xf32>) outs(%12 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      %62 = arith.divf %in, %cst_12 : f32
      %63 = math.erf %62 : f32
      %64 = arith.addf %63, %cst_2 : f32
      %65 = arith.mulf %64, %cst_3 : f32
      %66 = arith.mulf %in, %65 : f32
      linalg.yield %66 : f32
    } -> tensor<?x5x8xf32>
    %extracted_slice = tensor.extract_slice %53[0, 1, 0] [%dim, 4, 8] [1, 1, 1] : tensor<?x5x8xf32> to tensor<?x4x8xf32>
    %54 = tensor.empty(%dim) : tensor<?x8xi64>
    %55 = linalg.fill ins(%c0_i64 : i64) outs(%54 : tensor<?x8xi64>) -> tensor<?x8xi64>
    %56 = tensor.empty(%dim) : tensor<?x8xf32>
    %57 = linalg.fill ins(%cst_0 : f32) outs(%56 : tensor<?x8xf32>) -> tensor<?x8xf32>
    %58:2 = linalg.generic {indexing_maps = [#map1, #map7, #map7], iterator_types = ["parallel", "reduction", "parallel"]} ins(%52 : tensor<?x5x8xf32>) outs(%57, %55 : tensor<?x8xf32>, tensor<?x8xi64>) {
    ^bb0(%in: f32, %out: f32, %out_17: i64):
      %62 = linalg.index 1 : index
      %63 = arith.index_cast %62 : index to i64
      %64 = arith.maximumf %in, %out : f32
      %65 = arith.cmpf ogt, %in, %out : f32
      %66 = arith.select %65, %63, %out_17 : i64
      linalg.yield %64, %66 : f32, i64
    } -> (tensor<?x8xf32>, tensor<?x8xi64>)
    %expanded_15 = tensor.expand_shape %58#0 [[0, 1], [2]] output_shape [%dim, 1, 8] : tensor<?x8xf32> into tensor<?x1x8xf32>
    %concat = tensor.concat dim(1) %extracted_slice, %expanded_15 : (tensor<?x4x8xf32>, tensor<?x1x8xf32>) -> tensor<?x5x8xf32>
    %59:2 = linalg.generic {indexing_maps = [#map1, #map, #map], iterator_types = ["parallel", "parallel", "reduction"]} ins(%52 : tensor<?x5x8xf32>) outs(%22, %20 : tensor<?x5xf32>, tensor<?x5xi64>) {
    ^bb0(%in: f32, %out: f32, %out_17: i64):
      %62 = linalg.index 2 : index
      %63 = arith.index_cast %62 : index to i64
      %64 = arith.maximumf %in, %out : f32
      %65 = arith.cmpf ogt, %in, %out : f32
      %66 = arith.select %65, %63, %out_17 : i64
      linalg.yield %64, %66 : f32, i64
    } -> (tensor<?x5xf32>, tensor<?x5xi64>)
    %expanded_16 = tensor.expand_shape %59#1 [[0], [1, 2]] output_shape [%dim, 5, 1] : tensor<?x5xi64> into tensor<?x5x1xi64>
    cf.assert %true, "mismatched size for broadcast"
    %60 = tensor.empty(%dim) : tensor<?x5x8xf32>
    %61 = linalg.generic {indexing_maps = [#map1, #map5, #map1], iterator_types = ["parallel", "parallel", "parallel"]} ins(%concat, %expanded_16 : tensor<?x5x8xf32>, tensor<?x5x1xi64>) outs(%60 : tensor<?x5x8xf32>) {
    ^bb0(%in: f32, %in_17: i64, %out: f32):
      %62 = arith.sitofp %in_17 : i64 to f32
      %63 = arith.addf %in, %62 : f32
      linalg.yield %63 : f32
    } -> tensor<?x5x8xf32>
    return %61 : tensor<?x5x8xf32>
  }
}

{-#
  dialect_resources: {
    builtin: {
      torch_tensor_8_torch.float32_2: "0x040000000000000000000000000000000000000000000000000000000000000000000000",
      torch_tensor_8_torch.float32_1: "0x040000000000803F0000803F0000803F0000803F0000803F0000803F0000803F0000803F",
      torch_tensor_8_torch.float32: "0x04000000A3E04A3C85378BBEE4BD8E3EECE4913E4829383D8ECABB3DF92810BE39CF1A3E",
      torch_tensor_8_8_torch.float32: "0x040000004DAFA63EF22958BE300DA53E2DB550BE3F4F16BD3A53803E522415BD4D0F2D3E746F94BDBCB996BDDFC1323E50F32CBCE4ED06BE01A06CBEFD3D6FBE39F381BE4B9FBEBDC4119FBE1C6B23BEFB01EDBDFDA62A3E80FE3CBEAF5315BEA9A574BE4B146CBE294E953E1A7DF23D15E3AABDA3EDA63E30A0943EF4E279BEA16EA5BEDC10E33CB8823DBE45A0313E7B02623C87C9743E4B7296BE105DAABDA8BF9ABCD2E2603D7921F9BDFF159B3E57ED82BE592051BE0AC89F3E93334A3E278600BEC646E8BD2F2CFA3D73DF6F3CE915A9BE0F2F5ABED02A44BDD3119D3E82E276BE09486A3E192B1CBE4AC1293E03F7B73DD5C5DB3D0D6A80BE9A8B973EE8A22BBD",
      torch_tensor_10_8_torch.float32: "0x04000000D32AA43EA1C0A0BE588E49BEA098423EF99D89BF1EA04BBFA6E059BFBE7715BFF47F313E8165A1BF2628CE3F3FA6D7BF26E55EBF1E8E6BBED3092040685573BF3E4510BE7C1895BE023977BF60117DBFE11AA53EE564B63FC59CAE3F9015433ECC1830BD7E7298BF76112EBE3C06913E7B0FF83FC7C7ADBF4088B5BE49439BBF9FC6963EE9A952BFF6E1763FF1C7373ECC2D213EF442E5BED290F9BFD30B11BF33E3E2BFA72F0B402926D0BF080F403FD2EB26404A640140FE6A953EB124EC3E26111F3F41220E3F230B93BF9AE8793F64C7173E98CD223FCAED003F4E7FBE3FA4B0853D82965C3D47E4983F050EBBBEB04FDABE5AA71E3FF1261FBFB19591BF3CD00940941CF83F682C2140A74531BD78B19E3FD62A583F97F85A3E775F8A3F7349A7BECA4E87BE7BAF92BF9B15223F870ED2BECF3E543F7B22D6BEEB397F3E"
    }
  }
#-}
