// RUN: xdsl-opt %s -p relax-fold-constants | filecheck %s

// A subgraph folds, the constants that only it used go, and attributes stay.
// CHECK-LABEL: @subgraph
// CHECK-NEXT:    %shared = relax.constant dense<[1, 2]> : tensor<2xi32>
// CHECK-NEXT:    %product = relax.constant {tag = "kept"} dense<[11, 44]> : tensor<2xi32>
// CHECK-NEXT:    %y = relax.add(%x, %shared)
// CHECK-NEXT:    func.return %product, %y
func.func @subgraph(%x: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>) {
  %shared = relax.constant dense<[1, 2]> : tensor<2xi32>
  %tens = arith.constant dense<[10, 20]> : tensor<2xi32>
  %sum = relax.add(%shared, %tens) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  %product = relax.multiply(%sum, %shared) {tag = "kept"} : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  %y = relax.add(%x, %shared) : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
  return %product, %y : tensor<2xi32>, tensor<2xi32>
}

// CHECK-LABEL: @huge
// CHECK-NEXT:    relax.constant dense<1.000000e+00> : tensor<4x4xf32>
// CHECK-NEXT:    relax.ones() : () -> tensor<8192x8192xf32>
func.func @huge() -> (tensor<4x4xf32>, tensor<8192x8192xf32>) {
  %small = relax.ones() : () -> tensor<4x4xf32>
  %large = relax.ones() : () -> tensor<8192x8192xf32>
  return %small, %large : tensor<4x4xf32>, tensor<8192x8192xf32>
}

// A constant of a dtype that cannot run changes its layout, but is not computed with.
// CHECK-LABEL: @i7
// CHECK-NEXT:    %blocked = relax.constant dense<[[1, 2], [3, -1]]> : tensor<2x2xi7>
// CHECK-NEXT:    relax.add(%blocked, %blocked)
func.func @i7() -> tensor<2x2xi7> {
  %c = relax.constant dense<[1, 2, 3]> : tensor<3xi7>
  %blocked = relax.layout_transform(%c, index_map = affine_map<(i) -> (i floordiv 2, i mod 2)>, pad_value = -1 : i7) : (tensor<3xi7>) -> tensor<2x2xi7>
  %sum = relax.add(%blocked, %blocked) : (tensor<2x2xi7>, tensor<2x2xi7>) -> tensor<2x2xi7>
  return %sum : tensor<2x2xi7>
}

// CHECK-LABEL: @open_size
// CHECK-NEXT:    %[[C:.*]] = relax.constant dense<[1, 2]> : tensor<2xi32>
// CHECK-NEXT:    tensor.cast %[[C]] : tensor<2xi32> to tensor<?xi32>
// CHECK-NEXT:    func.return
func.func @open_size() -> tensor<?xi32> {
  %c = relax.constant dense<[1, 2]> : tensor<2xi32>
  %once = relax.negative(%c) : (tensor<2xi32>) -> tensor<?xi32>
  %twice = relax.negative(%once) : (tensor<?xi32>) -> tensor<?xi32>
  return %twice : tensor<?xi32>
}

// CHECK-LABEL: @not_ours
// CHECK-NEXT:    arith.constant
// CHECK-NEXT:    arith.addi
// CHECK-NEXT:    relax.negative
func.func @not_ours() -> (tensor<2xi32>, tensor<2xi32, "device">) {
  %c = arith.constant dense<[1, 2]> : tensor<2xi32>
  %sum = arith.addi %c, %c : tensor<2xi32>
  %encoded = relax.negative(%c) : (tensor<2xi32>) -> tensor<2xi32, "device">
  return %sum, %encoded : tensor<2xi32>, tensor<2xi32, "device">
}
