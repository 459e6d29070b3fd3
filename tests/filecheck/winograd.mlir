// RUN: xdsl-opt %s -p relax-winograd,relax-set-precision | filecheck %s

!x = tensor<1x6x6x2xf32>
!w = tensor<3x2x3x3xf32>

// The 9 tiles of the result each give a row to 16 products, and the weights are transformed here.
// CHECK-LABEL: @constant_weights
// CHECK-NOT: relax.nn.conv2d
// CHECK: relax.matmul{{.*}}relax.precision = "int16"{{.*}}(tensor<16x9x2xf32>, tensor<16x2x3xf32>)
// CHECK-NOT: relax.nn.conv2d
// CHECK: return
func.func @constant_weights(%x: !x) -> tensor<1x6x6x3xf32> {
  %w = relax.constant dense<0.5> : !w
  %y = relax.nn.conv2d(%x, %w, padding = [1, 1, 1, 1], data_layout = "NHWC") : (!x, !w) -> tensor<1x6x6x3xf32>
  return %y : tensor<1x6x6x3xf32>
}

// CHECK-LABEL: @weights_at_run_time
// CHECK-NEXT: relax.nn.conv2d
func.func @weights_at_run_time(%x: !x, %w: !w) -> tensor<1x4x4x3xf32> {
  %y = relax.nn.conv2d(%x, %w, data_layout = "NHWC") : (!x, !w) -> tensor<1x4x4x3xf32>
  return %y : tensor<1x4x4x3xf32>
}
