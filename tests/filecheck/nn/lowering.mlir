// RUN: xdsl-opt %s -p relax-legalize | filecheck %s
// RUN: xdsl-opt %S/syntax.mlir -p "relax-to-loops{checks=false}" | filecheck %s --check-prefix LOOPS

// LOOPS-NOT:      relax.
// LOOPS-COUNT-29: func.return
// LOOPS-NOT:      relax.

// One sum over the window and the channels, which keeps the open batch.
// CHECK-LABEL: @conv2d
// CHECK:         linalg.generic {{.*}}"parallel", "reduction", "reduction", "reduction"]
// CHECK:           arith.mulf
// CHECK-NEXT:      arith.addf
// CHECK:         func.return {{.*}} : tensor<?x3x3x4xf32>
func.func @conv2d(%x: tensor<?x5x5x2xf32>, %w: tensor<3x3x2x4xf32>) -> tensor<?x3x3x4xf32> {
  %0 = relax.nn.conv2d(%x, %w, data_layout = "NHWC", kernel_layout = "HWIO") : (tensor<?x5x5x2xf32>, tensor<3x3x2x4xf32>) -> tensor<?x3x3x4xf32>
  return %0 : tensor<?x3x3x4xf32>
}

// No sum over channels.
// CHECK-LABEL: @depthwise
// CHECK:         linalg.generic {{.*}}"parallel", "reduction", "reduction"]
func.func @depthwise(%x: tensor<1x4x5x5xf32>, %w: tensor<4x1x3x3xf32>) -> tensor<1x4x3x3xf32> {
  %0 = relax.nn.conv2d(%x, %w, groups = 4) : (tensor<1x4x5x5xf32>, tensor<4x1x3x3xf32>) -> tensor<1x4x3x3xf32>
  return %0 : tensor<1x4x3x3xf32>
}

// CHECK-LABEL: @half_matmul
// CHECK:           arith.mulf {{.*}} : f32
// CHECK:           arith.truncf {{.*}} : f32 to f16
func.func @half_matmul(%a: tensor<2x3xf16>, %b: tensor<3x4xf16>) -> tensor<2x4xf16> {
  %0 = relax.matmul(%a, %b) : (tensor<2x3xf16>, tensor<3x4xf16>) -> tensor<2x4xf16>
  return %0 : tensor<2x4xf16>
}

// CHECK-LABEL: @softmax
// CHECK:           arith.maximumf
// CHECK:           math.exp
// CHECK:           arith.addf
// CHECK:           arith.divf
func.func @softmax(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = relax.nn.softmax(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}
