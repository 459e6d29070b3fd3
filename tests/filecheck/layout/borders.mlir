// RUN: xdsl-opt %s -p 'relax-convert-layout{layout=NHWC convert-io=true},relax-fold-constants' 2>%t | filecheck %s
// RUN: filecheck %s --check-prefix=WARN <%t

!image = tensor<1x2x3x4xf32>
!kernel = tensor<2x2x1x1xf32>

// Another dialect's op takes and gives tensors as they were written.
// CHECK-LABEL: @foreign(
// CHECK:         %a = relax.nn.conv2d({{.*}}"NHWC"
// CHECK-NEXT:    %[[A:\w+]] = relax.permute_dims(%a,
// CHECK-NEXT:    %b = "test.op"(%[[A]]) : (tensor<1x2x3x4xf32>) -> tensor<1x2x3x4xf32>
func.func @foreign(%x: !image, %w: !kernel) -> !image {
  %a = relax.nn.conv2d(%x, %w) : (!image, !kernel) -> !image
  %b = "test.op"(%a) : (!image) -> !image
  return %b : !image
}

// A loop is no border: it carries its tensor in the new layout.
// CHECK-LABEL: @loop(
// CHECK:         scf.for {{.*}} -> (tensor<1x3x4x2xf32>)
// CHECK-NEXT:      %b = relax.nn.conv2d(%carried, {{.*}}"NHWC"
// CHECK-NEXT:      scf.yield %b
func.func @loop(%x: !image, %w: !kernel, %n: index) -> !image {
  %r = scf.for %i = %n to %n step %n iter_args(%carried = %x) -> (!image) {
    %b = relax.nn.conv2d(%carried, %w) : (!image, !kernel) -> !image
    scf.yield %b : !image
  }
  return %r : !image
}

// WARN-DAG: warning: relax.nn.conv2d cannot run in NHWC: not all its operands and results are ranked tensors without an encoding
// CHECK-LABEL: @encoded(
// CHECK-NEXT:    relax.nn.conv2d(%x, %w) : (tensor<1x2x3x4xf32, "sram">
func.func @encoded(%x: tensor<1x2x3x4xf32, "sram">, %w: !kernel) -> !image {
  %a = relax.nn.conv2d(%x, %w) : (tensor<1x2x3x4xf32, "sram">, !kernel) -> !image
  return %a : !image
}

// WARN-DAG: warning: @called keeps its signature: it is called
// CHECK-LABEL: @called(%x: tensor<1x2x3x4xbf16>) -> tensor<1x2x3x4xbf16>
// CHECK:         relax.constant {{.*}} : tensor<2x1x1x2xbf16>
// CHECK:         relax.nn.conv2d({{.*}}"NHWC"
func.func @called(%x: tensor<1x2x3x4xbf16>) -> tensor<1x2x3x4xbf16> {
  %w = arith.constant dense<1.0> : tensor<2x2x1x1xbf16>
  %a = relax.nn.conv2d(%x, %w) : (tensor<1x2x3x4xbf16>, tensor<2x2x1x1xbf16>) -> tensor<1x2x3x4xbf16>
  return %a : tensor<1x2x3x4xbf16>
}

func.func @caller(%x: tensor<1x2x3x4xbf16>) -> tensor<1x2x3x4xbf16> {
  %a = func.call @called(%x) : (tensor<1x2x3x4xbf16>) -> tensor<1x2x3x4xbf16>
  return %a : tensor<1x2x3x4xbf16>
}
